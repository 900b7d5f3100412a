format: 1
summary: Two tensor-parallel ranks train like one.
job:
  base: tiny-dense
  ranks: 2
  flags:
    tensor-model-parallel-size: 2
reference:
  base: tiny-dense
