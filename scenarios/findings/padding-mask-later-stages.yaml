format: 1
summary: With sequence parallelism, a padding mask works on every pipeline stage.
fix: padding-mask-later-stages
job:
  base: hunt-moe
  ranks: 4
  data: {layout: padded}
  flags:
    moe-router-load-balancing-type: aux_loss
    moe-aux-loss-coeff: 0.1
    tensor-model-parallel-size: 2
    sequence-parallel: true
    pipeline-model-parallel-size: 2
reference:
  ranks: 1
  flags:
    tensor-model-parallel-size: null
    sequence-parallel: null
    pipeline-model-parallel-size: null
symptom: {error: RuntimeError, text: must match the size}
known_failures:
  - reason: Only the first stage scatters the mask.
    releases: ">=0.21"
