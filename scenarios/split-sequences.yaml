format: 1
summary: With its sequences split over two ranks and SGD, an MoE trains as it does in transformers.
job:
  base: families/qwen2-moe.yaml
  ranks: 2
  flags:
    context-parallel-size: 2
    # Transformer Engine's context-parallel attention has no fp32 kernel.
    transformer-impl: local
    no-persist-layer-norm: true
    no-rope-fusion: true
    moe-token-dispatcher-type: alltoall
    moe-shared-expert-overlap: true
    recompute-granularity: selective
    recompute-modules: [core_attn]
    optimizer: sgd
    lr: 0.1
    lr-decay-style: WSD
    lr-wsd-decay-iters: 3
    weight-decay-incr-style: cosine
    start-weight-decay: 0.05
    end-weight-decay: 0.2
reference: {engine: transformers}
