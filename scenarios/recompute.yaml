format: 1
summary: Recomputing every layer changes no bit.
job:
  base: tiny-moe
  flags:
    recompute-granularity: full
    recompute-method: uniform
    recompute-num-layers: 1
reference:
  base: tiny-moe
exact: true
