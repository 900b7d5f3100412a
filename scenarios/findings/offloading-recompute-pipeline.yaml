format: 1
summary: Offloading activations does not change a pipeline that recomputes layers.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags:
    pipeline-model-parallel-size: 2
    recompute-granularity: full
    recompute-method: block
    recompute-num-layers: 1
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
  - reason: The backward pass looks for its activations in another microbatch's chunk.
    releases: ">=0.21"
