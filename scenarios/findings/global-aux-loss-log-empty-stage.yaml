format: 1
summary: A last stage without experts logs the whole global aux loss.
fix: aux-loss-log-empty-stage
job:
  base: hunt-moe
  ranks: 4
  steps: 1
  advice: ["lossgap.worker.logged:LOGGED_METRICS"]
  flags:
    moe-router-load-balancing-type: global_aux_loss
    moe-aux-loss-coeff: 0.1
    pipeline-model-parallel-size: 2
    pipeline-model-parallel-layout: Ett|L
reference:
  # Two replicas here too, or global-aux-loss-data-parallel would show as well.
  ranks: 2
  flags:
    pipeline-model-parallel-size: null
    pipeline-model-parallel-layout: null
symptom: {tensor: logged global_load_balancing_loss, by_step: 1}
known_failures:
  - reason: That stage has no group to sum over.
    releases: ">=0.21"
