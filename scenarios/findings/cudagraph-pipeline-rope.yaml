format: 1
summary: Local CUDA graphs do not change a pipeline with rotary positions.
fix: cudagraph-pipeline-rope
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  steps: 3
  flags: {pipeline-model-parallel-size: 2, cuda-graph-impl: local, te-rng-tracker: true}
reference:
  flags: {cuda-graph-impl: null}
symptom: {error: AssertionError, text: fwd_buffer_reuse_ref_count}
known_failures:
  - reason: The microbatches' graphs share the cached rotary embedding.
    releases: ">=0.21"
