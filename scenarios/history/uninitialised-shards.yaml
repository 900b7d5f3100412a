# Megatron-LM #4084, fixed by a72c0278e6.
format: 1
summary: Weights that Megatron did not initialise still count as shards in the norm.
job:
  base: hunt-dense
  ranks: 2
  flags:
    no-initialization: true
    tensor-model-parallel-size: 2
reference:
  ranks: 1
  flags:
    tensor-model-parallel-size: null
symptom: {tensor: grad norm, by_step: 1}
