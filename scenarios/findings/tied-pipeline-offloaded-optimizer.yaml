format: 1
summary: With a partly offloaded optimizer, both ends of a pipeline keep the same tied embedding.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags:
    untie-embeddings-and-output-weights: null
    pipeline-model-parallel-size: 2
    use-distributed-optimizer: true
    use-precision-aware-optimizer: true
    optimizer-cpu-offload: true
    optimizer-offload-fraction: 0.5
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
symptom: {tensor: "*embedding*", invariant: replicas}
known_failures:
  - reason: The two copies of the embedding round differently.
    releases: ">=0.21"
