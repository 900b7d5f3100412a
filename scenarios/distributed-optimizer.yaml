format: 1
summary: The distributed optimizer, with overlap, trains like one rank.
job:
  base: tiny-moe
  ranks: 2
  flags:
    use-distributed-optimizer: true
    overlap-grad-reduce: true
    overlap-param-gather: true
reference:
  base: tiny-moe
