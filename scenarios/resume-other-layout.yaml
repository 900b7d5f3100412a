format: 1
summary: A checkpoint of two tensor-parallel ranks resumes as two pipeline stages.
job:
  base: tiny-dense
  ranks: 2
  flags: {tensor-model-parallel-size: 2}
  resume:
    at: 4
    flags: {tensor-model-parallel-size: 1, pipeline-model-parallel-size: 2}
reference:
  base: tiny-dense
