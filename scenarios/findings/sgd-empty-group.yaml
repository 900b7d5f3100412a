format: 1
summary: SGD trains a pipeline whose embedding has a learning rate of its own.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  flags: {optimizer: sgd, decoupled-lr: 3e-2, decoupled-min-lr: 3e-2, pipeline-model-parallel-size: 2}
reference:
  ranks: 1
  flags: {pipeline-model-parallel-size: null}
symptom: {error: IndexError}
known_failures:
  - reason: The fused SGD needs a parameter in its first group.
    releases: ">=0.21"
