format: 1
summary: Under torch FSDP2, a per-token loss is divided by the number of tokens.
fix: torch-fsdp2-per-token-loss
job:
  base: hunt-dense
  ranks: 2
  flags: {calculate-per-token-loss: true, use-torch-fsdp2: true}
reference:
  ranks: 1
  flags: {use-torch-fsdp2: null}
symptom: {tensor: "grad/*", by_step: 1}
known_failures:
  - reason: The wrapper's scale_gradients does nothing.
    releases: ">=0.21"
