format: 1
summary: The fused quick GEGLU clamps what the unfused one clamps.
fix: quick-geglu-clamp-before-bias
job:
  base: ../families/gpt-oss.yaml
  ranks: 2
  steps: 1
  flags:
    position-embedding-type: rope
    rotary-scaling-factor: null
    yarn-original-max-position-embeddings: null
    no-yarn-correction-range-round-to-int: null
    expert-model-parallel-size: 2
    no-bias-gelu-fusion: null
reference:
  # gpt-oss shows that this agrees with transformers.
  flags: {no-bias-gelu-fusion: true}
symptom: {tensor: "grad/*.experts.linear_fc1.bias", by_step: 1}
known_failures:
  - reason: It clamps before it adds the bias.
    device: cpu
