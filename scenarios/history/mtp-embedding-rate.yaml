# Megatron-LM #5034, fixed by e0afe89a75.
format: 1
summary: The MTP stage's copy of the embedding has the embedding's learning rate.
job:
  base: hunt-dense
  ranks: 2
  flags:
    mtp-num-layers: 1
    mtp-loss-scaling-factor: 1.0
    decoupled-lr: 3e-2
    decoupled-min-lr: 3e-2
    pipeline-model-parallel-size: 2
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
symptom: {tensor: "param/embedding.*", by_step: 1}
