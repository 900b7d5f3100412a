format: 1
summary: Megatron-FSDP trains as transformers does when it shards only the optimizer's state.
job:
  base: families/gpt2.yaml
  ranks: 2
  flags:
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    data-parallel-sharding-strategy: optim
    ckpt-format: fsdp_dtensor
reference: {engine: transformers}
