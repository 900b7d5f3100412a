# A two-layer GPT that trains in a second. No biases: Adam turns the rounding noise in a key
# bias's gradient into whole steps, which would widen every noise band.
format: 1
steps: 8
flags:
  num-layers: 2
  hidden-size: 64
  ffn-hidden-size: 128
  num-attention-heads: 4
  seq-length: 64
  max-position-embeddings: 64
  position-embedding-type: rope
  normalization: RMSNorm
  swiglu: true
  disable-bias-linear: true
  untie-embeddings-and-output-weights: true
  attention-dropout: 0
  hidden-dropout: 0
  init-method-std: 0.05
  micro-batch-size: 2
  global-batch-size: 8
  lr: 3e-3
  lr-decay-style: constant
  clip-grad: 1.0
