# Megatron-LM #6373, fixed by 814300c879.
format: 1
summary: A recomputed norm within a local CUDA graph still gets its gradient.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  steps: 3
  flags:
    # With MLA the first norm is a module of its own.
    multi-latent-attention: true
    q-lora-rank: 16
    kv-lora-rank: 16
    qk-head-dim: 8
    qk-pos-emb-head-dim: 4
    v-head-dim: 8
    rope-type: rope
    no-rope-fusion: true
    recompute-granularity: selective
    recompute-modules: [layernorm]
    cuda-graph-impl: local
    te-rng-tracker: true
reference:
  flags: {cuda-graph-impl: null}
symptom: {tensor: "grad/*.input_layernorm.weight", by_step: 2}
