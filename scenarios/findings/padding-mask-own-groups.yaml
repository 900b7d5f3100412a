format: 1
summary: With sequence parallelism, a padding mask is scattered over the model's own group.
fix: padding-mask-own-groups
job:
  base: hunt-moe
  ranks: 2
  groups: own
  data: {layout: padded}
  flags:
    moe-router-load-balancing-type: aux_loss
    moe-aux-loss-coeff: 0.1
    tensor-model-parallel-size: 2
    sequence-parallel: true
reference:
  ranks: 1
  groups: global
  flags: {tensor-model-parallel-size: null, sequence-parallel: null}
symptom: {error: RuntimeError, text: must match the size}
known_failures:
  - reason: The mask is scattered over the group of parallel_state.
    releases: ">=0.21"
