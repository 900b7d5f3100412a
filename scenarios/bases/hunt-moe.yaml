format: 1
base: hunt-dense
flags:
  num-experts: 4
  moe-router-topk: 2
  moe-router-load-balancing-type: none
  moe-token-dispatcher-type: alltoall
