format: 1
summary: Overlapped expert parallelism does not change a model whose last layer is dense.
fix: expert-overlap-dense-last-layer
job:
  base: hunt-moe
  ranks: 2
  flags:
    bf16: true
    moe-layer-freq: 2
    expert-model-parallel-size: 2
    overlap-moe-expert-parallel-comm: true
reference:
  flags: {overlap-moe-expert-parallel-comm: null}
symptom: {tensor: grad/decoder.final_layernorm.weight, by_step: 1, also: [lm loss]}
known_failures:
  - reason: The final norm is skipped.
    releases: ">=0.21"
