format: 1
summary: The expert bias must count real tokens only, and not crash on a padding mask.
fix: expert-bias-padding-mask
job:
  base: tiny-moe
  ranks: 2
  steps: 4
  data: {layout: padded, filler: 0}
  flags:
    moe-router-score-function: sigmoid
    moe-router-enable-expert-bias: true
reference:
  data: {filler: 101}
symptom: {error: RuntimeError, text: must match the size}
