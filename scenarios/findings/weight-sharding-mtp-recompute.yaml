format: 1
summary: Recomputing the first layer does not change a job with MTP and sharded weights (GTP).
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags:
    mtp-num-layers: 1
    mtp-loss-scaling-factor: 1.0
    tensor-parallel-num-weight-shards: 2
    recompute-granularity: full
    recompute-method: block
    recompute-num-layers: 1
reference:
  ranks: 1
  flags:
    tensor-parallel-num-weight-shards: null
    recompute-granularity: null
    recompute-method: null
    recompute-num-layers: null
symptom: {tensor: "grad/*", by_step: 1}
known_failures:
  - reason: The recomputed layer's gradients are wrong.
    releases: ">=0.21"
