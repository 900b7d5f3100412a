format: 1
summary: Fused weight gradients do not change a job with sharded weights (GTP).
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags:
    tensor-parallel-num-weight-shards: 2
    no-gradient-accumulation-fusion: false
reference:
  flags:
    no-gradient-accumulation-fusion: true
symptom: {error: RuntimeError, text: invalid gradient}
known_failures:
  - reason: A layer returns a gradient of the unsharded shape.
    releases: ">=0.21"
