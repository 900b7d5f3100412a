format: 1
summary: The global aux loss is as strong on two data-parallel ranks as on one.
fix: global-aux-loss-data-parallel
job:
  base: ../families/qwen3-moe.yaml
  ranks: 2
  steps: 1
reference:
  # The same tokens in each microbatch. qwen3-moe shows that one rank agrees with transformers.
  ranks: 1
  flags: {micro-batch-size: 4}
symptom: {tensor: "grad/*.router.weight", by_step: 1}
known_failures:
  - reason: Each rank has a share of the loss, and their gradients are averaged instead of summed.
