format: 1
summary: A checkpoint of two expert-parallel ranks resumes as two pipeline stages.
job:
  base: tiny-moe
  ranks: 2
  resume:
    at: 4
    flags: {expert-model-parallel-size: 1, pipeline-model-parallel-size: 2}
  flags:
    expert-model-parallel-size: 2
reference:
  base: tiny-moe
