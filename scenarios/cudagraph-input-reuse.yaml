format: 1
summary: A graph's input must survive until its backward pass.
fix: cudagraph-input-reuse
hold: [cudagraph-router-buffers, cudagraph-warmup-inputs, cudagraph-eval-mode]
job:
  base: graphed-latent-moe
reference:
  flags: {cuda-graph-impl: none, cuda-graph-modules: null}
exact: true
symptom: {tensor: "grad/*.fc2_latent_proj.weight", by_step: 2}
golden:
  releases: ">=0.20"
  reason: earlier ones round the expert bias's steps, as expert-bias-exact-counts shows
