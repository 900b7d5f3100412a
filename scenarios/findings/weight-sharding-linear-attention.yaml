format: 1
summary: A gated delta net with sharded weights (GTP) can say how it is saved.
needs: [cuda, transformer-engine, flash-linear-attention]
job:
  base: hunt-dense
  ranks: 2
  flags:
    experimental-attention-variant: gated_delta_net
    linear-attention-freq: 2
    linear-key-head-dim: 16
    linear-value-head-dim: 16
    linear-num-key-heads: 2
    linear-num-value-heads: 4
    gdn-kernel-backend: torch
    tensor-parallel-num-weight-shards: 2
reference:
  flags:
    tensor-parallel-num-weight-shards: null
symptom: {error: AssertionError, text: in_proj}
known_failures:
  - reason: The checkpoint map expects the whole input projection.
    releases: ">=0.21"
