format: 1
summary: Gathering weights through the gradient buffer must not corrupt them (buffer order, not MXFP8 arithmetic).
fix: mxfp8-chained-sync
job:
  base: tiny-moe
  ranks: 2
  steps: 4
  # The weights stay bf16, and take the path of MXFP8 weights through DDP's buffers.
  advice: ["lossgap.fixes.mxfp8_sync:STAGED_WEIGHTS"]
  flags:
    bf16: true
    expert-model-parallel-size: 2
    use-distributed-optimizer: true
reference:
  advice: []
exact: true
symptom: {tensor: "param/*", by_step: 1}
