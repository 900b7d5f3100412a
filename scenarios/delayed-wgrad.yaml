format: 1
summary: Delaying the weight gradients of a latent MoE changes no bit.
needs: [cuda, transformer-engine]
job:
  base: hunt-moe
  ranks: 2
  flags:
    bf16: true
    micro-batch-size: 1
    moe-latent-size: 16
    moe-grouped-gemm: true
    expert-model-parallel-size: 2
    overlap-moe-expert-parallel-comm: true
    delay-wgrad-compute: true
reference:
  flags: {delay-wgrad-compute: null}
exact: true
