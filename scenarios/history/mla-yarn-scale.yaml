# Megatron-LM !2800, fixed by 62f0a9737d. That takes the first layer's error from 14% to 0.9%;
# the rest has another cause, which later commits have mended.
format: 1
summary: Under YaRN, MLA scales its scores by mscale-all-dim.
job:
  base: hunt-dense
  steps: 1
  flags:
    adam-eps: 1e-2
    adam-beta2: 0.95
    multi-latent-attention: true
    q-lora-rank: 16
    kv-lora-rank: 16
    qk-head-dim: 8
    qk-pos-emb-head-dim: 4
    v-head-dim: 8
    qk-layernorm: true
    no-rope-fusion: true
    rotary-scaling-factor: 40
    mscale: 1.0
    mscale-all-dim: 0.7
reference: {engine: transformers}
symptom: {tensor: "activation/*", by_step: 1}
