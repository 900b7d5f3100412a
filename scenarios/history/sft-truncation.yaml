# Megatron-LM #3158, fixed by 7952d7eff1.
format: 1
summary: A pack that is too long loses its tokens and its positions at the same end.
job:
  base: hunt-dense
  data: {dataset: sft}
  flags:
    recompute-granularity: selective
reference:
  flags:
    recompute-granularity: null
symptom: {tensor: "batch/*", invariant: samples}
