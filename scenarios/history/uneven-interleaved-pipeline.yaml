# Megatron-LM !3667, fixed by a77a883e24.
format: 1
summary: An uneven interleaved pipeline numbers its layers in order.
job:
  base: hunt-dense
  ranks: 2
  flags:
    num-layers: 4
    micro-batch-size: 1
    pipeline-model-parallel-size: 2
    num-virtual-stages-per-pipeline-rank: 2
    decoder-last-pipeline-num-layers: 2
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
    num-virtual-stages-per-pipeline-rank: null
    decoder-last-pipeline-num-layers: null
symptom: {tensor: "activation/*", by_step: 1}
