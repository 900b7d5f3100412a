format: 1
summary: The size of a microbatch does not matter.
job:
  base: tiny-moe
  flags:
    micro-batch-size: 8
reference:
  base: tiny-moe
