format: 1
summary: Under Megatron-FSDP, expert parallelism does not change the logged parameter norm.
fix: logged-norm-fsdp-experts
job:
  base: hunt-moe
  ranks: 2
  advice: ["lossgap.worker.logged:LOGGED_METRICS"]
  flags:
    log-params-norm: true
    expert-model-parallel-size: 2
    use-megatron-fsdp: true
    use-distributed-optimizer: true
    ckpt-format: fsdp_dtensor
    megatron-fsdp-main-grads-dtype: fp32
    data-parallel-sharding-strategy: optim_grads_params
reference:
  ranks: 1
  flags:
    expert-model-parallel-size: null
    use-megatron-fsdp: null
    use-distributed-optimizer: null
    ckpt-format: null
    megatron-fsdp-main-grads-dtype: null
    data-parallel-sharding-strategy: null
symptom: {tensor: logged params norm, by_step: 1}
known_failures:
  - reason: The norm lacks the other ranks' experts.
    releases: ">=0.21"
