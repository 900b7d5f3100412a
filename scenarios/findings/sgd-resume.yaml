format: 1
summary: A job with SGD resumes from its checkpoint.
fix: sgd-resume
job:
  base: hunt-dense
  flags: {optimizer: sgd}
  resume: {at: 1}
reference:
  resume: null
symptom: {error: TypeError, text: not callable}
known_failures:
  - reason: SGD has no function that makes its state for loading.
    releases: ">=0.21"
