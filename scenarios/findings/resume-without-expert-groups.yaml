format: 1
summary: A checkpoint from two expert-parallel ranks resumes on one.
needs: [cuda, transformer-engine]
job:
  base: hunt-moe
  ranks: 2
  flags: {expert-model-parallel-size: 2}
  resume: {at: 1, ranks: 1, flags: {expert-model-parallel-size: null}}
reference:
  ranks: 1
  flags: {expert-model-parallel-size: null}
  resume: null
symptom: {error: ValueError}
known_failures:
  - reason: The experts' parameter groups do not join the others.
    releases: ">=0.21"
