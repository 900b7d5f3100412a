format: 1
summary: A latent MoE with local CUDA graphs follows the eager loss curve.
fix: cudagraph-router-buffers
hold: [cudagraph-warmup-inputs, cudagraph-input-reuse, cudagraph-eval-mode]
job:
  base: graphed-latent-moe
reference:
  flags: {cuda-graph-impl: none, cuda-graph-modules: null}
exact: true
symptom: {tensor: lm loss}
golden:
  releases: ">=0.20"
  reason: earlier ones round the expert bias's steps, as expert-bias-exact-counts shows
