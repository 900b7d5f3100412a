format: 1
summary: Padding to a capacity above the number of tokens trains like padding to that number.
fix: dispatch-spare-capacity
job:
  base: hunt-moe
  ranks: 2
  steps: 1
  flags:
    expert-model-parallel-size: 2
    moe-expert-capacity-factor: 3.0
    moe-pad-expert-input-to-capacity: true
reference:
  flags: {moe-expert-capacity-factor: 2.0}
symptom: {error: RuntimeError, text: is invalid for input of size}
known_failures:
  - reason: The dispatcher expects more rows for each expert than there are tokens.
