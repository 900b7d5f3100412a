# The smallest job in which a wrong term shows. The hunt starts every case from it.
format: 1
base: tiny-dense
steps: 2
timeout: 90
flags:
  hidden-size: 32
  ffn-hidden-size: 64
  seq-length: 16
  max-position-embeddings: 16
  global-batch-size: 4
  lr: 1e-2
  # Large enough for attention to depend on the queries and keys.
  init-method-std: 0.15
  # With the usual 1e-8, Adam turns the rounding noise in a tiny gradient into a whole step.
  adam-eps: 1e-4
  # A NaN on both sides would leave nothing to compare, so let Megatron raise.
  no-check-for-nan-in-loss-and-grad: false
