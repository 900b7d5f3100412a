# Megatron-LM !2564, fixed by 4f8974a400.
format: 1
summary: Expert gradients can be averaged in the collective when ETP differs from TP.
job:
  base: hunt-moe
  ranks: 2
  flags:
    expert-tensor-parallel-size: 2
    ddp-average-in-collective: true
reference:
  flags:
    ddp-average-in-collective: null
symptom: {error: AssertionError, text: gradient_scaling_factor}
