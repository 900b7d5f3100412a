format: 1
summary: A Mamba hybrid can be evaluated under Megatron-FSDP.
fix: mamba-fsdp-evaluation
needs: [cuda, transformer-engine, mamba-ssm]
job:
  base: hunt-dense
  ranks: 2
  flags:
    hybrid-layer-pattern: "M*M-"
    num-layers: null
    mamba-state-dim: 16
    mamba-head-dim: 16
    mamba-num-groups: 2
    disable-mamba-mem-eff-path: true
    eval-iters: 1
    eval-interval: 1
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    ckpt-format: fsdp_dtensor
    megatron-fsdp-main-grads-dtype: fp32
    data-parallel-sharding-strategy: optim
reference:
  ranks: 1
  flags:
    use-megatron-fsdp: null
    use-distributed-optimizer: null
    ckpt-format: null
    megatron-fsdp-main-grads-dtype: null
    data-parallel-sharding-strategy: null
symptom: {error: RuntimeError, text: DTensor}
known_failures:
  - reason: Evaluation fills Mamba's cache from sharded weights.
    releases: ">=0.21"
