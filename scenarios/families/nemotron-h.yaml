# Nemotron-H: layers of Mamba-2, attention without positions, a squared-ReLU MLP and latent experts.
format: 1
base: family
flags:
  num-layers: null
  hybrid-layer-pattern: "M*-E"
  position-embedding-type: none
  normalization: RMSNorm
  squared-relu: true
  disable-bias-linear: true
  untie-embeddings-and-output-weights: true
  group-query-attention: true
  num-query-groups: 2
  kv-channels: 16
  mamba-state-dim: 16
  mamba-head-dim: 16
  mamba-num-heads: 8
  # Several groups, each with several heads and a norm of its own.
  mamba-num-groups: 4
  # The fused path needs causal-conv1d as well.
  disable-mamba-mem-eff-path: true
  # Longer than one chunk of the scan, so that a state is handed on.
  seq-length: 160
  max-position-embeddings: 160
  global-batch-size: 4
  num-experts: 4
  moe-ffn-hidden-size: 24
  moe-latent-size: 32
  moe-shared-expert-intermediate-size: 32
  moe-router-score-function: sigmoid
  moe-router-topk-scaling-factor: 2.5
  moe-router-enable-expert-bias: true
  moe-router-bias-update-rate: 0.05
  moe-router-load-balancing-type: seq_aux_loss
  moe-aux-loss-coeff: 0.02
  moe-token-dispatcher-type: alltoall
  moe-grouped-gemm: true
