# Megatron-LM #5916, fixed by cd4afffa64.
format: 1
summary: Expert gradients are reduced over the right group when ETP differs from TP.
job:
  base: hunt-moe
  ranks: 2
  flags:
    tensor-model-parallel-size: 2
    sequence-parallel: true
    expert-tensor-parallel-size: 1
reference:
  ranks: 1
  flags:
    tensor-model-parallel-size: null
    sequence-parallel: null
    expert-tensor-parallel-size: null
symptom: {tensor: "grad/*.experts.*", by_step: 1}
