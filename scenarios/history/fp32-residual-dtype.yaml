# Megatron-LM #3504, fixed by 08857d9f71.
format: 1
summary: An fp32 residual stays in fp32 from layer to layer.
job:
  base: hunt-dense
  flags:
    bf16: true
    fp32-residual-connection: true
    recompute-granularity: selective
reference:
  flags:
    recompute-granularity: null
symptom: {tensor: "activation/*", invariant: dtypes}
