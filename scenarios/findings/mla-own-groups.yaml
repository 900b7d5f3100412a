format: 1
summary: Latent attention gathers over the model's own tensor-parallel group.
fix: mla-own-groups
job:
  base: hunt-dense
  ranks: 2
  groups: own
  flags: {multi-latent-attention: true, q-lora-rank: 16, kv-lora-rank: 16, qk-head-dim: 8,
          qk-pos-emb-head-dim: 4, v-head-dim: 8, rope-type: rope, no-rope-fusion: true,
          tensor-model-parallel-size: 2}
reference:
  ranks: 1
  groups: global
  flags: {tensor-model-parallel-size: null}
symptom: {error: RuntimeError, text: split_with_sizes}
known_failures:
  - reason: The down projections are gathered over the group of parallel_state.
    releases: ">=0.21"
    device: cpu
