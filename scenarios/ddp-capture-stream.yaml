format: 1
summary: Under full-iteration capture, Megatron's model builder builds DDP on the capture stream.
fix: ddp-capture-stream
job:
  base: graphed-dense
  advice: ["lossgap.fixes.ddp_stream:COUNT_STRAY_GRADIENTS"]
  flags:
    cuda-graph-impl: full_iteration
reference:
  flags: {cuda-graph-impl: none}
exact: true
symptom: {tensor: gradients accumulated off the capture stream, by_step: 4}
