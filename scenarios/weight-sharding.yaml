format: 1
summary: With its weights sharded over two ranks (GTP), Mixtral trains as it does in transformers.
needs: [cuda, transformer-engine]
releases: ">=0.21"
job:
  base: families/mixtral.yaml
  ranks: 2
  flags:
    tensor-parallel-num-weight-shards: 2
    expert-tensor-parallel-num-weight-shards: 2
reference: {engine: transformers}
