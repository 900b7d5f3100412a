# Megatron-LM #2202, fixed by e4b7259801.
format: 1
summary: Under tensor parallelism, the gradient norm counts every shard of Mamba's gated norm.
needs: [cuda, transformer-engine, mamba-ssm]
job:
  base: hunt-dense
  ranks: 2
  flags:
    hybrid-layer-pattern: "M*M-"
    num-layers: null
    mamba-state-dim: 16
    mamba-head-dim: 16
    mamba-num-groups: 2
    tensor-model-parallel-size: 2
  # The other path needs causal-conv1d, and the fix's commit ignores the flag for this.
  arguments: {TransformerConfig.use_mamba_mem_eff_path: false}
reference:
  ranks: 1
  flags: {tensor-model-parallel-size: null}
symptom: {tensor: grad norm, invariant: norm}
