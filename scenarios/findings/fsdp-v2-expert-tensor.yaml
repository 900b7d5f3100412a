format: 1
summary: Under Megatron-FSDP 2, splitting each expert over two ranks does not change its gradients.
fix: fsdp-v2-expert-tensor
needs: [cuda, transformer-engine]
job:
  base: hunt-moe
  ranks: 2
  flags:
    expert-tensor-parallel-size: 2
    use-megatron-fsdp: true
    megatron-fsdp-version: 2
    ckpt-format: fsdp_dtensor
    megatron-fsdp-main-grads-dtype: fp32
    data-parallel-sharding-strategy: optim_grads_params
reference:
  ranks: 1
  flags:
    use-megatron-fsdp: null
    megatron-fsdp-version: null
    ckpt-format: null
    megatron-fsdp-main-grads-dtype: null
    data-parallel-sharding-strategy: null
    expert-tensor-parallel-size: null
symptom: {tensor: "grad/*.experts.*", by_step: 1}
known_failures:
  - reason: The experts' gradients are not divided by the expert-tensor size.
    releases: ">=0.21"
