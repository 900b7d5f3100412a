format: 1
summary: Under blockwise FP8, recomputing the layers changes no bit.
needs: [cuda, transformer-engine, fp8]
job:
  base: tiny-dense
  steps: 3
  flags:
    hidden-size: 128
    bf16: true
    fp8-format: e4m3
    fp8-recipe: blockwise
    recompute-granularity: full
    recompute-method: uniform
    recompute-num-layers: 1
reference:
  flags: {recompute-granularity: null, recompute-method: null, recompute-num-layers: null}
exact: true
