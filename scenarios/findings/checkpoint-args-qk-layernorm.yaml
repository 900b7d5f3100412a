format: 1
summary: With --use-checkpoint-args, the model keeps its query and key norms.
fix: checkpoint-args
job:
  base: hunt-dense
  flags: {qk-layernorm: true}
  resume: {at: 1}
  checkpoint_args: true
reference:
  resume: null
  checkpoint_args: false
exact: true
symptom: {tensor: "activation/*", by_step: 2}
known_failures:
  - reason: The flag is not restored, and the checkpoint loads without those weights.
    releases: ">=0.21"
