# Megatron-LM #5047, fixed by 9ef8a2a420.
format: 1
summary: Under a per-token loss, the router's losses do not shrink with TP.
job:
  base: hunt-moe
  ranks: 2
  flags:
    moe-z-loss-coeff: 0.1
    calculate-per-token-loss: true
    tensor-model-parallel-size: 2
    sequence-parallel: true
reference:
  ranks: 1
  flags:
    tensor-model-parallel-size: null
    sequence-parallel: null
symptom: {tensor: "grad/*.router.weight", by_step: 1}
