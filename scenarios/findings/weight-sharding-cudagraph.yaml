format: 1
summary: Local CUDA graphs do not change a job with sharded weights (GTP).
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  steps: 6
  flags:
    tensor-parallel-num-weight-shards: 2
    cuda-graph-impl: local
    te-rng-tracker: true
reference:
  ranks: 1
  flags:
    tensor-parallel-num-weight-shards: null
    cuda-graph-impl: null
    te-rng-tracker: null
symptom: {error: AcceleratorError, text: unjoined}
known_failures:
  - reason: The capture ends with work on another stream.
    releases: ">=0.21"
