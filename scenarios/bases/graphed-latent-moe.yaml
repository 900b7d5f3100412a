# Attention and latent-MoE layers in turn, as upstream uses partial CUDA graphs: the router and
# the combine are graphed, and the experts between them run eagerly.
format: 1
base: tiny-moe
ranks: 2
steps: 6
flags:
  num-layers: null
  hybrid-layer-pattern: "*E*E"
  hidden-size: 128
  bf16: true
  moe-latent-size: 64
  moe-router-score-function: sigmoid
  moe-router-enable-expert-bias: true
  moe-router-dtype: fp32
  # The unfused all-to-all dispatcher has a fault of its own: cudagraph-permutation-index.
  moe-token-dispatcher-type: allgather
  moe-grouped-gemm: true
  moe-pad-experts-for-cuda-graph-inference: true
  te-rng-tracker: true
  cuda-graph-impl: local
  cuda-graph-modules: [moe_router, moe_preprocess]
