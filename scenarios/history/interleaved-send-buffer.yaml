# Megatron-LM #4047, fixed by 260cba7133. A race: each send is another chance to see it.
format: 1
summary: An interleaved pipeline stage keeps its output until the send has ended.
job:
  base: hunt-dense
  ranks: 2
  steps: 8
  flags:
    num-layers: 4
    micro-batch-size: 1
    pipeline-model-parallel-size: 2
    num-virtual-stages-per-pipeline-rank: 2
    # Freed memory may hold a NaN, and Megatron would stop before the tensor is named.
    no-check-for-nan-in-loss-and-grad: true
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
    num-virtual-stages-per-pipeline-rank: null
symptom: {tensor: "activation/*", by_step: 8}
