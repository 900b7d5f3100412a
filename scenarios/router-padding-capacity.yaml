format: 1
summary: Padding must not take an expert's capacity from real tokens.
fix: router-padding-capacity
job:
  base: tiny-moe
  ranks: 2
  steps: 12
  data: {layout: padded, filler: 0}
  flags:
    expert-model-parallel-size: 2
    moe-expert-capacity-factor: 1.0
    moe-token-drop-policy: probs
# An unpadded run is no reference: capacity follows the number of positions, padding included.
reference:
  data: {filler: 101}
symptom: {tensor: "routing/*.router", by_step: 1}
known_failures:
  - reason: No release of megatron-core has this fix.
