# Megatron-LM !3394, fixed by 9a45638758.
format: 1
summary: Pipeline stages with different parameter groups resume alike.
job:
  base: hunt-dense
  ranks: 3
  resume: {at: 1}
  flags:
    num-layers: 3
    pipeline-model-parallel-size: 3
    decoupled-lr: 3e-2
    decoupled-min-lr: 3e-2
reference:
  resume: null
symptom: {error: ValueError, text: Cannot merge two lists}
