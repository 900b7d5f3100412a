format: 1
summary: An MLP with biases can be recomputed.
fix: recompute-mlp-bias
job:
  base: hunt-dense
  timeout: 15
  flags:
    disable-bias-linear: null
    recompute-granularity: selective
    recompute-modules: [mlp]
reference:
  flags: {recompute-granularity: null, recompute-modules: null}
symptom: {error: Hung}
known_failures:
  - reason: The recomputed function returns a parameter, and its backward pass recurses for ever.
    releases: ">=0.21"
