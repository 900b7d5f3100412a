format: 1
summary: Under Megatron-FSDP, the logged number of zero gradients counts each weight once.
fix: fsdp-zero-count
job:
  base: hunt-dense
  ranks: 2
  flags:
    # Every tensor-parallel rank has all positions, and half of them get no gradient.
    position-embedding-type: learned_absolute
    max-position-embeddings: 32
    log-num-zeros-in-grad: true
    tensor-model-parallel-size: 2
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    ckpt-format: fsdp_dtensor
    megatron-fsdp-main-grads-dtype: fp32
    data-parallel-sharding-strategy: optim
reference:
  ranks: 1
  flags:
    tensor-model-parallel-size: null
    use-megatron-fsdp: null
    use-distributed-optimizer: null
    ckpt-format: null
    megatron-fsdp-main-grads-dtype: null
    data-parallel-sharding-strategy: null
symptom: {tensor: num zeros, by_step: 1}
known_failures:
  - reason: Each tensor-parallel rank's copy of a weight is counted.
    releases: ">=0.21"
