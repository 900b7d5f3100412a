format: 1
summary: An offloaded optimizer resumes from a legacy checkpoint.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  resume: {at: 1}
  flags:
    use-distributed-optimizer: true
    use-precision-aware-optimizer: true
    optimizer-cpu-offload: true
    optimizer-offload-fraction: 0.5
    ckpt-format: torch
reference:
  resume: null
symptom: {error: StoppedEarly}
known_failures:
  - reason: Megatron exits with 0 as it loads.
    releases: ">=0.21"
