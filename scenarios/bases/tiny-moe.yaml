# The dense base with four experts, two to a token.
format: 1
base: tiny-dense
flags:
  num-experts: 4
  moe-ffn-hidden-size: 64
  moe-router-topk: 2
  moe-router-load-balancing-type: none
  moe-token-dispatcher-type: alltoall
