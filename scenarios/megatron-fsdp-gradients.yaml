format: 1
summary: Megatron-FSDP trains as transformers does when it shards the optimizer's state and the gradients.
job:
  base: families/qwen2-moe.yaml
  ranks: 2
  flags:
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    data-parallel-sharding-strategy: optim_grads
    ckpt-format: fsdp_dtensor
reference: {engine: transformers}
