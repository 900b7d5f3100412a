format: 1
summary: The logged aux, z- and MTP losses, and the logged norm, meet their definitions.
releases: ">=0.21"
job:
  base: families/mixtral.yaml
  ranks: 2
  steps: 3
  advice: ["lossgap.worker.logged:LOGGED_METRICS"]
  flags:
    log-params-norm: true
    mtp-num-layers: 2
    mtp-use-repeated-layer: true
    mtp-loss-scaling-factor: 0.3
    moe-router-load-balancing-type: [aux_loss, seq_aux_loss, global_aux_loss]
    moe-aux-loss-coeff: [0.02, 0.03, 0.04]
    moe-token-dispatcher-type: allgather
    tensor-model-parallel-size: 2
    sequence-parallel: true
    calculate-per-token-loss: true
reference: {engine: transformers}
