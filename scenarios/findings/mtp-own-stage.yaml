format: 1
summary: MTP in a stage of its own gives the embedding the same gradient.
fix: mtp-own-stage
job:
  base: hunt-dense
  ranks: 2
  flags:
    mtp-num-layers: 1
    mtp-loss-scaling-factor: 1.0
    micro-batch-size: 1
    pipeline-model-parallel-size: 2
    pipeline-model-parallel-layout: Et|t|m|L
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
    pipeline-model-parallel-layout: null
symptom: {tensor: grad/embedding.word_embeddings.weight, by_step: 1}
known_failures:
  - reason: Of a rank's two copies of the embedding, one is reduced.
    releases: ">=0.21"
