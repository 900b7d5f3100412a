format: 1
summary: A model that gathers its logits computes the same loss from its labels.
fix: gathered-logits-loss
job:
  base: hunt-dense
  ranks: 2
  arguments: {GPTModel.parallel_output: false}
  flags: {tensor-model-parallel-size: 2}
reference:
  base: hunt-dense
symptom: {tensor: lm loss, by_step: 1}
known_failures:
  - reason: The vocabulary-parallel loss takes the gathered logits for one rank's part.
    releases: ">=0.21"
