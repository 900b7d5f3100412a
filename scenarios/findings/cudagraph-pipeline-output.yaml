format: 1
summary: Local CUDA graphs do not change a pipeline.
fix: cudagraph-pipeline-output
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  steps: 4
  flags:
    # Rotary positions have a fault of their own: cudagraph-pipeline-rope.
    position-embedding-type: learned_absolute
    # The next stage receives whatever its buffer held, which may be NaN.
    no-check-for-nan-in-loss-and-grad: true
    pipeline-model-parallel-size: 2
    cuda-graph-impl: local
    te-rng-tracker: true
reference:
  flags: {cuda-graph-impl: null}
symptom: {tensor: lm loss, by_step: 3}
known_failures:
  - reason: The pipeline frees the graph's own output tensor.
    releases: ">=0.21"
