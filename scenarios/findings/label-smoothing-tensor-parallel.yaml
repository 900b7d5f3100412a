format: 1
summary: Label smoothing on two tensor-parallel ranks meets its formula.
fix: label-smoothing-tensor-parallel
job:
  base: hunt-dense
  ranks: 2
  arguments: {vocab_parallel_cross_entropy.label_smoothing: 0.1}
  flags: {tensor-model-parallel-size: 2}
reference:
  ranks: 1
  loss: logits
  flags: {tensor-model-parallel-size: null}
symptom: {tensor: "grad/*", by_step: 1, also: [lm loss]}
known_failures:
  - reason: The smoothing takes a rank's part of the vocabulary for the whole.
    releases: ">=0.21"
