format: 1
summary: Dividing Muon's state by layers over two ranks does not change training.
needs: [emerging-optimizers]
job:
  base: hunt-moe
  ranks: 2
  flags:
    optimizer: muon
    bf16: true
    moe-layer-freq: 2
    expert-model-parallel-size: 2
    use-distributed-optimizer: true
reference:
  flags: {use-distributed-optimizer: null}
