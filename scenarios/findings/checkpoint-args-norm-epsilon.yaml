format: 1
summary: With --use-checkpoint-args, the norms keep their epsilon.
fix: checkpoint-args
job:
  base: hunt-dense
  flags: {norm-epsilon: 1e-6}
  resume: {at: 1}
  checkpoint_args: true
reference:
  resume: null
  checkpoint_args: false
exact: true
symptom: {tensor: "activation/*", by_step: 2}
known_failures:
  - reason: The epsilon is not restored, and falls back to 1e-5.
    releases: ">=0.21"
