# Megatron-LM !3594, fixed by 06e9f28b30.
format: 1
summary: MTP on two tensor-parallel ranks trains like one.
job:
  base: hunt-dense
  ranks: 2
  flags:
    mtp-num-layers: 1
    mtp-loss-scaling-factor: 1.0
    tensor-model-parallel-size: 2
reference:
  ranks: 1
  flags:
    tensor-model-parallel-size: null
symptom: {tensor: "grad/*", by_step: 1}
