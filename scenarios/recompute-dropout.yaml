format: 1
summary: Recomputed layers draw the same dropout masks and router noise, on split tensors too.
job:
  base: hunt-moe
  ranks: 2
  flags:
    hidden-dropout: 0.1
    attention-dropout: 0.1
    moe-input-jitter-eps: 0.05
    moe-layer-freq: 2
    tensor-model-parallel-size: 2
    sequence-parallel: true
    recompute-granularity: full
    recompute-method: uniform
    recompute-num-layers: 1
reference:
  flags: {recompute-granularity: null, recompute-method: null, recompute-num-layers: null}
exact: true
