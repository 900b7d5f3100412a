format: 1
summary: Overlapping the gather does not change the logged parameter norm.
fix: logged-norm-overlapped-gather
job:
  base: hunt-dense
  ranks: 2
  advice: ["lossgap.worker.logged:FIGURES"]
  flags:
    log-params-norm: true
    use-distributed-optimizer: true
    overlap-param-gather: true
    overlap-grad-reduce: true
reference:
  ranks: 1
  flags:
    use-distributed-optimizer: null
    overlap-param-gather: null
    overlap-grad-reduce: null
symptom: {tensor: logged params norm, by_step: 1}
known_failures:
  - reason: The norm reads weights that have not been gathered yet.
    releases: ">=0.21"
