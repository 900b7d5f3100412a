format: 1
summary: The padding mask must reach the routers of every tensor-parallel rank.
fix: sbhd-padding-mask
# Experts with tensor parallelism need sequence parallelism, which torch's own norms refuse.
needs: [cuda, transformer-engine]
job:
  base: tiny-moe
  ranks: 2
  steps: 3
  data: {layout: padded, prompt: 8, masks: megatron}
  flags:
    tensor-model-parallel-size: 2
    sequence-parallel: true
    moe-router-load-balancing-type: aux_loss
    moe-aux-loss-coeff: 0.01
    # Room for every token. Without a capacity, the head of the PR crashes on a padding mask.
    moe-expert-capacity-factor: 2.0
reference:
  data: {masks: lossgap}
exact: true
symptom: {tensor: "grad/*", by_step: 1}
known_failures:
  - reason: No release of megatron-core has this fix.
