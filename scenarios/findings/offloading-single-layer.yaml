format: 1
summary: Offloading activations does not change a pipeline with one layer on each stage.
fix: offloading-single-layer
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags:
    pipeline-model-parallel-size: 2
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
