format: 1
summary: An MoE with tensor and sequence parallelism trains like one rank.
needs: [cuda, transformer-engine]
job:
  base: tiny-moe
  ranks: 2
  flags:
    tensor-model-parallel-size: 2
    sequence-parallel: true
reference:
  base: tiny-moe
