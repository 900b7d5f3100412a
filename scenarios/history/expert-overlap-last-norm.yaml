# Megatron-LM #2691, fixed by 46b550591a.
format: 1
summary: Overlapped expert parallelism applies the last norm on a stage without layers.
job:
  base: hunt-moe
  ranks: 4
  flags:
    num-layers: 3
    bf16: true
    micro-batch-size: 1
    pipeline-model-parallel-size: 2
    pipeline-model-parallel-layout: Et|t|t|L
    expert-model-parallel-size: 2
    overlap-moe-expert-parallel-comm: true
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
    pipeline-model-parallel-layout: null
    expert-model-parallel-size: null
    overlap-moe-expert-parallel-comm: null
symptom: {tensor: "*final_layernorm.weight*", by_step: 1}
