format: 1
summary: Local graphs of the router do not change a job that recomputes its experts.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  steps: 6
  flags:
    hybrid-layer-pattern: "*E*E"
    num-layers: null
    num-experts: 4
    moe-router-topk: 2
    moe-router-load-balancing-type: none
    moe-token-dispatcher-type: alltoall
    moe-grouped-gemm: true
    moe-permute-fusion: true
    recompute-granularity: selective
    recompute-modules: [moe]
    cuda-graph-impl: local
    cuda-graph-modules: [moe_router, moe_preprocess]
    te-rng-tracker: true
reference:
  flags:
    cuda-graph-impl: null
    cuda-graph-modules: null
symptom: {error: AcceleratorError}
known_failures:
  - reason: An illegal memory access.
    releases: ">=0.21"
