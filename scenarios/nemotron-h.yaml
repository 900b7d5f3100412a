format: 1
summary: A Mamba hybrid, split over two ranks, trains as it does in transformers.
needs: [cuda, transformer-engine, mamba-ssm]
job:
  base: families/nemotron-h.yaml
  ranks: 2
  flags: {tensor-model-parallel-size: 2, sequence-parallel: true}
reference: {engine: transformers}
