format: 1
summary: Tied embeddings and MTP train on two pipeline stages.
fix: tied-mtp-pipeline
job:
  base: hunt-dense
  ranks: 2
  flags:
    mtp-num-layers: 1
    mtp-loss-scaling-factor: 1.0
    untie-embeddings-and-output-weights: null
    pipeline-model-parallel-size: 2
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
symptom: {error: AssertionError, text: dict_keys}
known_failures:
  - reason: The last stage's checkpoint map asserts that it has no output weight.
    releases: ">=0.21"
