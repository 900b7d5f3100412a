format: 1
summary: Graph warm-up must not count its tokens in the router.
fix: cudagraph-router-buffers
hold: [cudagraph-warmup-inputs, cudagraph-input-reuse, cudagraph-eval-mode]
job:
  base: graphed-latent-moe
reference:
  flags: {cuda-graph-impl: none, cuda-graph-modules: null}
exact: true
symptom: {tensor: "buffer/*.router.local_tokens_per_expert", by_step: 1}
golden:
  releases: ">=0.20"
  reason: earlier ones round the expert bias's steps, as expert-bias-exact-counts shows
