# The dense base in bf16, ready for any kind of CUDA graph.
format: 1
base: tiny-dense
ranks: 2
steps: 6
flags:
  hidden-size: 128
  bf16: true
  te-rng-tracker: true
  cuda-graph-impl: local
