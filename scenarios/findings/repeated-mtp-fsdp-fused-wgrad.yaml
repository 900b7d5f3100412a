format: 1
summary: Under Megatron-FSDP, fused weight gradients of a repeated MTP layer add up over its depths.
fix: repeated-mtp-fsdp-fused-wgrad
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags:
    mtp-num-layers: 2
    mtp-use-repeated-layer: true
    mtp-loss-scaling-factor: 1.0
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    ckpt-format: fsdp_dtensor
    megatron-fsdp-main-grads-dtype: fp32
    data-parallel-sharding-strategy: optim_grads_params
    no-gradient-accumulation-fusion: false
reference:
  ranks: 1
  flags:
    use-megatron-fsdp: null
    use-distributed-optimizer: null
    ckpt-format: null
    megatron-fsdp-main-grads-dtype: null
    data-parallel-sharding-strategy: null
    no-gradient-accumulation-fusion: true
symptom: {tensor: "grad/mtp.*", by_step: 1}
known_failures:
  - reason: One depth's fused gradient replaces the other's.
    releases: ">=0.21"
