# Megatron-LM #3159, fixed by a22c40e8d6.
format: 1
summary: With equal samples, a per-token loss leaves MTP's gradients as they are.
job:
  base: hunt-dense
  flags:
    mtp-num-layers: 1
    mtp-loss-scaling-factor: 1.0
    calculate-per-token-loss: true
reference:
  flags:
    calculate-per-token-loss: null
symptom: {tensor: "grad/*", by_step: 1}
