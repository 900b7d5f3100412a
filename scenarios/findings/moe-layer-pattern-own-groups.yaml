format: 1
summary: Each stage of the model's own pipeline group gets its own kinds of layer.
fix: moe-layer-pattern-own-groups
job:
  base: hunt-moe
  ranks: 2
  groups: own
  flags: {moe-layer-freq: 2, pipeline-model-parallel-size: 2}
reference:
  ranks: 1
  groups: global
  flags: {pipeline-model-parallel-size: null}
symptom: {tensor: "activation/*", by_step: 1}
known_failures:
  - reason: The builder picks a stage's layer specs by the rank in parallel_state.
    releases: ">=0.21"
