# Megatron-LM !4164, fixed by c94d58f326.
format: 1
summary: One sample's padding leaves the loss masks of the others alone.
job:
  base: hunt-dense
  data: {dataset: gpt}
  flags:
    no-mmap-bin-files: true
reference:
  flags:
    no-mmap-bin-files: null
symptom: {tensor: batch/loss_mask, invariant: samples}
