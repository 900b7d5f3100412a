format: 1
summary: Sharding FP8 weights (GTP) does not change training.
needs: [cuda, transformer-engine, fp8]
job:
  base: hunt-dense
  ranks: 2
  flags:
    hidden-size: 256
    ffn-hidden-size: 256
    seq-length: 64
    max-position-embeddings: 64
    init-method-std: 0.05
    bf16: true
    fp8-format: hybrid
    fp8-recipe: tensorwise
    use-distributed-optimizer: true
    fp8-param-gather: true
    tensor-parallel-num-weight-shards: 2
reference:
  ranks: 1
  flags:
    use-distributed-optimizer: null
    fp8-param-gather: null
    tensor-parallel-num-weight-shards: null
symptom: {error: RuntimeError, text: NaN}
known_failures:
  - reason: The second step's gradients are NaN.
    releases: ">=0.21"
