format: 1
summary: Tied embeddings on an interleaved pipeline, with all overlaps, train as in transformers.
releases: ">=0.18"
job:
  base: families/gpt2.yaml
  ranks: 4
  steps: 3
  flags:
    num-layers: 4
    micro-batch-size: 1
    pipeline-model-parallel-size: 2
    num-virtual-stages-per-pipeline-rank: 2
    use-distributed-optimizer: true
    overlap-grad-reduce: true
    overlap-param-gather: true
    ddp-average-in-collective: true
    recompute-granularity: full
    recompute-method: block
    recompute-num-layers: 1
    lr-decay-style: inverse-square-root
    lr-warmup-iters: 1
    decoupled-lr: 6e-3
    decoupled-min-lr: 6e-4
reference: {engine: transformers}
