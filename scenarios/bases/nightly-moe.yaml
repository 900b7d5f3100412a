# Padded samples and a limit on each expert's tokens, so that the router's fixes have work to do.
format: 1
base: nightly-dense
data: {layout: padded}
flags:
  num-experts: 4
  moe-ffn-hidden-size: 128
  moe-router-topk: 2
  moe-router-dtype: fp32
  moe-router-load-balancing-type: aux_loss
  moe-aux-loss-coeff: 0.01
  moe-token-dispatcher-type: alltoall
  moe-expert-capacity-factor: 1.0
  moe-token-drop-policy: probs
