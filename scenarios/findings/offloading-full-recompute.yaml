format: 1
summary: Offloading activations does not change a job with MLA whose layers are recomputed.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  flags:
    multi-latent-attention: true
    q-lora-rank: 16
    kv-lora-rank: 16
    qk-head-dim: 8
    qk-pos-emb-head-dim: 4
    v-head-dim: 8
    rope-type: rope
    no-rope-fusion: true
    recompute-granularity: full
    recompute-method: uniform
    recompute-num-layers: 1
    fine-grained-activation-offloading: true
    min-offloaded-tensor-size: 1
    offload-modules: [attn_norm, qkv_linear, core_attn, attn_proj, mlp_norm]
reference:
  flags:
    fine-grained-activation-offloading: null
    min-offloaded-tensor-size: null
    offload-modules: null
symptom: {error: AcceleratorError}
known_failures:
  - reason: A copy to the host fails, or memory is read that is gone.
    releases: ">=0.21"
