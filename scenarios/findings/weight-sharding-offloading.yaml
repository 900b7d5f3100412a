format: 1
summary: Offloading a layer's activations does not change a job with sharded weights (GTP).
needs: [cuda, transformer-engine]
job:
  base: hunt-moe
  ranks: 2
  flags:
    tensor-parallel-num-weight-shards: 2
    expert-tensor-parallel-num-weight-shards: 2
    cpu-offloading-num-layers: 1
reference:
  flags:
    cpu-offloading-num-layers: null
symptom: {error: RuntimeError, text: columnwise}
known_failures:
  - reason: The backward pass gets a shard that it cannot multiply.
    releases: ">=0.21"
