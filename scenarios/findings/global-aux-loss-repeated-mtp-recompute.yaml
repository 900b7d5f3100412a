format: 1
summary: Recomputation does not change the global aux loss of a repeated MTP layer.
fix: global-aux-loss-repeated-mtp-recompute
job:
  base: hunt-moe
  flags:
    moe-router-load-balancing-type: global_aux_loss
    moe-aux-loss-coeff: 0.1
    mtp-num-layers: 2
    mtp-use-repeated-layer: true
    mtp-loss-scaling-factor: 1.0
    recompute-granularity: full
    recompute-method: uniform
    recompute-num-layers: 1
reference:
  flags: {recompute-granularity: null, recompute-method: null, recompute-num-layers: null}
symptom: {tensor: "grad/mtp.*", by_step: 1}
known_failures:
  - reason: The router's running counts meet the depths in reverse order when they are recomputed.
    releases: ">=0.21"
