format: 1
summary: Real MXFP8 weights must train the same with and without overlapping their gather.
fix: mxfp8-chained-sync
needs: [blackwell]
job:
  base: tiny-moe
  ranks: 2
  flags:
    hidden-size: 128
    moe-ffn-hidden-size: 128
    bf16: true
    fp8-format: e4m3
    fp8-recipe: mxfp8
    fp8-param-gather: true
    reuse-grad-buf-for-mxfp8-param-ag: true
    moe-grouped-gemm: true
    expert-model-parallel-size: 2
    use-distributed-optimizer: true
  # With overlap the recorder sees weights before they are quantised, so only metrics compare.
  tensors_every: 0
reference:
  flags: {overlap-grad-reduce: true, overlap-param-gather: true}
symptom: {tensor: "*loss", by_step: 2}
