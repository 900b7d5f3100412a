format: 1
summary: Local graphs of the router do not change a job that overlaps its shared expert.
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
    moe-shared-expert-intermediate-size: 32
    moe-shared-expert-overlap: true
    cuda-graph-impl: local
    cuda-graph-modules: [moe_router, moe_preprocess]
    te-rng-tracker: true
reference:
  flags:
    moe-shared-expert-overlap: null
    cuda-graph-impl: null
    cuda-graph-modules: null
symptom: {error: AssertionError, text: IDLE}
known_failures:
  - reason: The shared expert is started twice.
    releases: ">=0.21"
