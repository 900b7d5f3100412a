format: 1
summary: Under Megatron-FSDP, a repeated MTP layer that is recomputed gets the gradient of each depth.
fix: repeated-mtp-fsdp-recompute
job:
  base: hunt-dense
  ranks: 2
  flags:
    mtp-num-layers: 2
    mtp-use-repeated-layer: true
    mtp-loss-scaling-factor: 1.0
    recompute-granularity: full
    recompute-method: uniform
    recompute-num-layers: 1
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    ckpt-format: fsdp_dtensor
    megatron-fsdp-main-grads-dtype: fp32
    data-parallel-sharding-strategy: optim_grads_params
reference:
  ranks: 1
  flags:
    use-megatron-fsdp: null
    use-distributed-optimizer: null
    ckpt-format: null
    megatron-fsdp-main-grads-dtype: null
    data-parallel-sharding-strategy: null
symptom: {tensor: "grad/mtp.*", by_step: 1}
known_failures:
  - reason: One depth's gradient replaces the other's.
    releases: ">=0.21"
