format: 1
summary: With padded documents, sequence parallelism does not change the z-loss's gradient.
fix: z-loss-padding-sequence-parallel
job:
  base: hunt-moe
  ranks: 2
  data: {layout: padded}
  flags: {moe-z-loss-coeff: 0.1, tensor-model-parallel-size: 2, sequence-parallel: true}
reference:
  ranks: 1
  flags: {tensor-model-parallel-size: null, sequence-parallel: null}
symptom: {tensor: "grad/*.router.weight", by_step: 1}
known_failures:
  - reason: Each rank averages the z-loss over the real tokens of its own part of the sequence.
    releases: ">=0.21"
