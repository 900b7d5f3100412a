format: 1
summary: The padding mask must reach the routers of every pipeline stage, apart from the loss mask.
fix: sbhd-padding-mask
job:
  base: tiny-moe
  ranks: 3
  steps: 3
  # A prompt has no loss but is no padding, so the loss mask cannot stand in for the other.
  data: {layout: padded, prompt: 8, masks: megatron}
  flags:
    num-layers: 3
    pipeline-model-parallel-size: 3
    moe-router-load-balancing-type: aux_loss
    moe-aux-loss-coeff: 0.01
    # Room for every token. Without a capacity, the head of the PR crashes on a padding mask.
    moe-expert-capacity-factor: 2.0
# Every rank makes its own masks.
reference:
  data: {masks: lossgap}
exact: true
symptom: {tensor: "grad/*", by_step: 1}
known_failures:
  - reason: No release of megatron-core has this fix.
