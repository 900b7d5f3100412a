format: 1
summary: Under Megatron-FSDP without sharding, the gradient norm counts every rank's experts.
fix: fsdp-unsharded-expert-norm
job:
  base: hunt-moe
  ranks: 2
  flags:
    expert-model-parallel-size: 2
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    ckpt-format: fsdp_dtensor
    megatron-fsdp-main-grads-dtype: fp32
    data-parallel-sharding-strategy: no_shard
reference:
  ranks: 1
  flags:
    expert-model-parallel-size: null
    use-megatron-fsdp: null
    use-distributed-optimizer: null
    ckpt-format: null
    megatron-fsdp-main-grads-dtype: null
    data-parallel-sharding-strategy: null
symptom: {tensor: grad norm, by_step: 1}
known_failures:
  - reason: The norm lacks the other ranks' experts.
    releases: ">=0.21"
