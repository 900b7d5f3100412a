# Megatron-LM !3478, fixed by a82fa72d52.
format: 1
summary: The precision-aware optimizer has a gradient norm under an FP8 recipe other than delayed.
needs: [cuda, transformer-engine, fp8]
job:
  base: hunt-dense
  flags:
    bf16: true
    fp8-format: hybrid
    fp8-recipe: tensorwise
    hidden-size: 256
    ffn-hidden-size: 256
    seq-length: 64
    max-position-embeddings: 64
    init-method-std: 0.05
    # The fix's commit does not find the kernel of a recent Transformer Engine.
    no-rope-fusion: true
    use-distributed-optimizer: true
    use-precision-aware-optimizer: true
reference:
  flags: {use-precision-aware-optimizer: null}
symptom: {tensor: grad norm, invariant: norm}
