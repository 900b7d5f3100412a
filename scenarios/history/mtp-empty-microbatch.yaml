# Megatron-LM #3396, fixed by d7500d4d2a.
format: 1
summary: MTP trains through a microbatch that has no loss tokens.
job:
  base: hunt-dense
  ranks: 2
  data: {layout: padded, prompt: 10}
  flags:
    mtp-num-layers: 1
    mtp-loss-scaling-factor: 1.0
    micro-batch-size: 1
reference:
  ranks: 1
symptom: {error: RuntimeError, text: found NaN}
