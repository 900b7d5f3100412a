format: 1
summary: A pipeline layout follows the model's own process groups.
fix: pipeline-layout-own-groups
job:
  base: hunt-dense
  ranks: 2
  groups: own
  flags: {pipeline-model-parallel-size: 2, pipeline-model-parallel-layout: Ett|L}
reference:
  base: hunt-dense
symptom: {tensor: "activation/*", by_step: 1}
known_failures:
  - reason: With a layout, the layers of a stage are chosen by the rank in parallel_state.
    releases: ">=0.21"
