format: 1
summary: Offloading activations does not change training with gated attention.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  flags:
    attention-output-gate: true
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
  - reason: The gate is read from memory that is gone.
    releases: ">=0.21"
