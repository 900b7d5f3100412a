format: 1
summary: A last stage without experts logs the whole aux loss.
fix: aux-loss-log-empty-stage
skip_on:
  cuda: context-parallel attention has no fp32 kernel; global-aux-loss-log-empty-stage shows the same fault
job:
  base: hunt-moe
  ranks: 4
  advice: ["lossgap.worker.logged:FIGURES"]
  flags:
    moe-router-load-balancing-type: aux_loss
    moe-aux-loss-coeff: 0.1
    pipeline-model-parallel-size: 2
    pipeline-model-parallel-layout: Ett|L
    context-parallel-size: 2
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
    pipeline-model-parallel-layout: null
    context-parallel-size: null
symptom: {tensor: logged load_balancing_loss, by_step: 1}
known_failures:
  - reason: That stage has no group to sum over.
    releases: ">=0.21"
    device: cpu
