format: 1
summary: Two expert-parallel ranks train like one.
job:
  base: tiny-moe
  ranks: 2
  flags:
    expert-model-parallel-size: 2
reference:
  base: tiny-moe
