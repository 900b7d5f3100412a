format: 1
summary: With sharded weights (GTP), the distributed optimizer resumes from a legacy checkpoint.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  ranks: 2
  resume: {at: 1}
  flags: {tensor-parallel-num-weight-shards: 2, use-distributed-optimizer: true, ckpt-format: torch}
reference:
  resume: null
symptom: {error: AssertionError, text: data_parallel_group}
known_failures:
  - reason: Saving finds no gloo group.
    releases: ">=0.21"
