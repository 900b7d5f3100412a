format: 1
summary: Transformer Engine's graph of attention does not change an fp32 job.
fix: te-cudagraph-fp32
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  steps: 6
  flags:
    cuda-graph-impl: transformer_engine
    cuda-graph-modules: [attn]
    te-rng-tracker: true
reference:
  flags:
    cuda-graph-impl: null
    cuda-graph-modules: null
    te-rng-tracker: null
symptom: {tensor: lm loss, by_step: 4}
known_failures:
  - reason: The graph's static input is always bf16.
    releases: ">=0.21"
