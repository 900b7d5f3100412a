format: 1
summary: Two pipeline stages train like one.
job:
  base: tiny-moe
  ranks: 2
  flags:
    pipeline-model-parallel-size: 2
reference:
  base: tiny-moe
