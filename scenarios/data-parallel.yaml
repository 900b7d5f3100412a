format: 1
summary: Two data-parallel ranks train like one.
job:
  base: tiny-moe
  ranks: 2
reference:
  base: tiny-moe
