format: 1
summary: SGD trains a pipeline in which only one stage has experts.
needs: [cuda, transformer-engine]
job:
  base: hunt-moe
  ranks: 4
  flags:
    optimizer: sgd
    moe-layer-freq: 2
    pipeline-model-parallel-size: 2
    expert-model-parallel-size: 2
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
    expert-model-parallel-size: null
symptom: {error: IndexError}
known_failures:
  - reason: The fused SGD needs a parameter in its first group.
    releases: ">=0.21"
