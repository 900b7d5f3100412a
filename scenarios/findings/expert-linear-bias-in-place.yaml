format: 1
summary: Experts with biases train without expert or tensor parallelism.
fix: expert-linear-bias-in-place
skip_on:
  cuda: with Transformer Engine, Megatron builds its experts from another class
job:
  base: hunt-moe
  flags:
    disable-bias-linear: null
    no-bias-swiglu-fusion: true
reference:
  ranks: 2
  flags:
    expert-model-parallel-size: 2
symptom: {error: RuntimeError, text: is a view and is being modified inplace}
known_failures:
  - reason: The bias is added in place to the output of an autograd function.
    device: cpu
