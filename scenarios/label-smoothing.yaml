format: 1
summary: On one rank, the cross-entropy's label smoothing meets its formula.
marks: [nightly]
job:
  base: hunt-dense
  arguments: {vocab_parallel_cross_entropy.label_smoothing: 0.1}
reference:
  loss: logits
