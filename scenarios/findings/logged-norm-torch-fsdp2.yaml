format: 1
summary: torch FSDP2 does not change the logged parameter norm.
fix: logged-norm-torch-fsdp2
job:
  base: hunt-dense
  ranks: 2
  advice: ["lossgap.worker.logged:LOGGED_METRICS"]
  flags: {log-params-norm: true, use-torch-fsdp2: true}
reference:
  ranks: 1
  flags: {use-torch-fsdp2: null}
symptom: {tensor: logged params norm, by_step: 1}
known_failures:
  - reason: The norm is that of one rank's shards.
    releases: ">=0.21"
