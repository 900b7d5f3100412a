# Megatron-LM #4015, fixed by a01a6c5fe9.
format: 1
summary: The logged count of zero gradients is exact beyond 2**24.
job:
  base: hunt-dense
  steps: 1
  flags:
    # 17 million weights, nearly all without a gradient. fp32 has no room for an odd count of those.
    position-embedding-type: learned_absolute
    max-position-embeddings: 510001
    hidden-size: 33
    kv-channels: 8
    num-attention-heads: 3
    log-num-zeros-in-grad: true
invariants: {zeros: true, replay: false}
symptom: {tensor: num zeros, invariant: zeros}
