# The dense base on packed documents, four to a row. Transformer Engine's THD attention needs bf16.
format: 1
base: tiny-dense
steps: 4
data: {layout: packed}
flags:
  bf16: true
  micro-batch-size: 4
  # Otherwise context-parallel ranks weigh their tokens differently.
  calculate-per-token-loss: true
