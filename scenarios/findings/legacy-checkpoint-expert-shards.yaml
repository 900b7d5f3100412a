format: 1
summary: Expert-tensor ranks each load their own shard from a legacy checkpoint.
fix: legacy-checkpoint-expert-shards
job:
  base: hunt-moe
  ranks: 2
  resume: {at: 1}
  flags:
    expert-tensor-parallel-size: 2
    ckpt-format: torch
reference:
  ranks: 1
  resume: null
  flags:
    expert-tensor-parallel-size: null
    ckpt-format: null
symptom: {tensor: "activation/*", by_step: 2}
known_failures:
  - reason: The file's name has no expert-tensor rank.
    releases: ">=0.21"
