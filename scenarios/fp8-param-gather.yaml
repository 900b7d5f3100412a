format: 1
summary: Under delayed scaling, keeping the weights in FP8 does not change training.
needs: [cuda, transformer-engine, fp8]
job:
  base: tiny-dense
  steps: 3
  flags:
    bf16: true
    fp8-format: hybrid
    fp8-recipe: delayed
    use-distributed-optimizer: true
    fp8-param-gather: true
reference:
  flags: {fp8-param-gather: null}
