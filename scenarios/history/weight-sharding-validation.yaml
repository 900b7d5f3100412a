# Megatron-LM #6717, fixed by df197a816f.
format: 1
summary: With sharded weights (GTP), the validation loss covers the whole batch.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags:
    # On the fix's commit, a gated MLP with sharded weights differs from one rank's for another reason.
    swiglu: null
    squared-relu: true
    no-bias-gelu-fusion: true
    eval-iters: 1
    eval-interval: 1
    tensor-parallel-num-weight-shards: 2
reference:
  ranks: 1
  flags: {tensor-parallel-num-weight-shards: null}
symptom: {tensor: lm loss validation, by_step: 1}
