# Long enough for held-out loss to fall, with a decaying rate so that the seeds' gaps settle.
format: 1
base: tiny-dense
steps: 1000
tensors_every: 1000
flags:
  hidden-size: 128
  ffn-hidden-size: 256
  seq-length: 128
  max-position-embeddings: 128
  micro-batch-size: 16
  global-batch-size: 16
  bf16: true
  lr: 2e-3
  min-lr: 1e-4
  lr-decay-style: cosine
  lr-warmup-fraction: 0.05
  log-interval: 100
