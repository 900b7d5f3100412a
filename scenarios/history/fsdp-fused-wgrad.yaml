# Megatron-LM #6357, fixed by 342faa43cd.
format: 1
summary: Fused weight gradients add up over the microbatches where FSDP shards only the optimizer.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags:
    micro-batch-size: 1
    no-gradient-accumulation-fusion: false
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    ckpt-format: fsdp_dtensor
    megatron-fsdp-main-grads-dtype: fp32
    data-parallel-sharding-strategy: optim
reference: {base: hunt-dense}
symptom: {tensor: "grad/*", by_step: 1}
