format: 1
summary: With sharded weights (GTP), both ends of a pipeline keep the same tied embedding.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 4
  flags:
    untie-embeddings-and-output-weights: null
    pipeline-model-parallel-size: 2
    tensor-parallel-num-weight-shards: 2
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
    tensor-parallel-num-weight-shards: null
symptom: {tensor: "*embedding*", invariant: replicas}
known_failures:
  - reason: The two copies of the embedding round differently.
    releases: ">=0.21"
