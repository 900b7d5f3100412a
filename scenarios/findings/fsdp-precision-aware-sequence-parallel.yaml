format: 1
summary: Under Megatron-FSDP and the precision-aware optimizer, the norms' gradients are still summed over the sequence.
fix: fsdp-precision-aware-sequence-parallel
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags:
    bf16: true
    tensor-model-parallel-size: 2
    sequence-parallel: true
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    ckpt-format: fsdp_dtensor
    megatron-fsdp-main-grads-dtype: fp32
    data-parallel-sharding-strategy: optim
    use-precision-aware-optimizer: true
reference:
  ranks: 1
  flags:
    tensor-model-parallel-size: null
    sequence-parallel: null
    use-megatron-fsdp: null
    use-distributed-optimizer: null
    ckpt-format: null
    megatron-fsdp-main-grads-dtype: null
    data-parallel-sharding-strategy: null
    use-precision-aware-optimizer: null
symptom: {tensor: "grad/*norm*", by_step: 1}
known_failures:
  - reason: The all-reduce does not look for a decoupled gradient.
    releases: ">=0.21"
