format: 1
summary: With its activations offloaded, Mixtral trains as it does in transformers.
needs: [cuda, transformer-engine]
job:
  base: families/mixtral.yaml
  flags:
    moe-grouped-gemm: true
    fine-grained-activation-offloading: true
    min-offloaded-tensor-size: 1
    offload-modules: [attn_norm, qkv_linear, core_attn, attn_proj, mlp_norm, expert_fc1, moe_act]
reference: {engine: transformers}
