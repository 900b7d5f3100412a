# Megatron-LM #6748, fixed by 2e12e2cf71.
format: 1
summary: The logged aux loss counts a repeated MTP layer once.
job:
  base: hunt-moe
  steps: 1
  advice: ["lossgap.worker.logged:LOGGED_METRICS"]
  flags:
    adam-eps: 1e-2
    adam-beta2: 0.95
    moe-router-load-balancing-type: aux_loss
    moe-aux-loss-coeff: 0.1
    mtp-num-layers: 2
    mtp-use-repeated-layer: true
reference: {engine: transformers}
symptom: {tensor: logged load_balancing_loss}
