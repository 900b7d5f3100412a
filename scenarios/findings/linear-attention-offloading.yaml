format: 1
summary: Offloading activations does not change training with gated delta net.
fix: offloading-single-layer
needs: [cuda, transformer-engine, flash-linear-attention]
job:
  base: hunt-dense
  flags:
    experimental-attention-variant: gated_delta_net
    linear-attention-freq: 2
    linear-key-head-dim: 16
    linear-value-head-dim: 16
    linear-num-key-heads: 2
    linear-num-value-heads: 4
    gdn-kernel-backend: torch
    fine-grained-activation-offloading: true
    min-offloaded-tensor-size: 1
    offload-modules: [attn_norm, qkv_linear, core_attn, attn_proj, mlp_norm]
reference:
  flags:
    fine-grained-activation-offloading: null
    min-offloaded-tensor-size: null
    offload-modules: null
symptom: {error: AssertionError, text: Chunk mismatch}
known_failures:
  - reason: A microbatch counts as finished when nothing of it waits to be offloaded.
    releases: ">=0.21"
