format: 1
summary: torch FSDP2 reduces over the model's own data-parallel group.
fix: torch-fsdp2-own-groups
job:
  base: hunt-dense
  ranks: 2
  groups: own
  flags: {use-torch-fsdp2: true}
reference:
  ranks: 1
  groups: global
  flags: {use-torch-fsdp2: null}
symptom: {tensor: "grad/*", by_step: 1}
known_failures:
  - reason: The wrapper takes its group from parallel_state.
    releases: ">=0.21"
