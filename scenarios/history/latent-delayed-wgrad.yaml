# Megatron-LM #2977, fixed by a4008d0f2f.
format: 1
summary: Delayed weight gradients include those of the experts' latent projections.
needs: [cuda, transformer-engine]
job:
  base: hunt-moe
  ranks: 2
  flags:
    bf16: true
    moe-latent-size: 16
    expert-model-parallel-size: 2
    overlap-moe-expert-parallel-comm: true
    delay-wgrad-compute: true
reference:
  flags: {overlap-moe-expert-parallel-comm: null, delay-wgrad-compute: null}
symptom: {tensor: "grad/*_latent_proj.weight", by_step: 1}
