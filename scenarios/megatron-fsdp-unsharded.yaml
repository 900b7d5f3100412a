format: 1
summary: Megatron-FSDP trains as transformers does when it shards nothing.
job:
  base: families/qwen3.yaml
  ranks: 2
  flags:
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    data-parallel-sharding-strategy: no_shard
    ckpt-format: fsdp_dtensor
reference: {engine: transformers}
