format: 1
summary: Latent attention on two tensor-parallel ranks trains like one.
fix: mla-tensor-parallel
job:
  base: hunt-dense
  ranks: 2
  flags:
    multi-latent-attention: true
    q-lora-rank: 16
    kv-lora-rank: 16
    qk-head-dim: 8
    qk-pos-emb-head-dim: 4
    v-head-dim: 8
    rope-type: rope
    no-rope-fusion: true
    tensor-model-parallel-size: 2
reference:
  ranks: 1
  flags:
    tensor-model-parallel-size: null
symptom: {tensor: "grad/*.linear_kv_down_proj.weight", by_step: 1}
known_failures:
  - reason: The gradient of the key's rotary part is not summed over the ranks.
    releases: ">=0.21"
    device: cpu
