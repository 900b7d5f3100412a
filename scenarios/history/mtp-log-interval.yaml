# Megatron-LM !3668, fixed by 8e2de5622b.
format: 1
summary: The logged MTP loss is the mean over the steps since the last line.
job:
  base: hunt-dense
  advice: ["lossgap.worker.logged:LOGGED_MEANS"]
  flags:
    mtp-num-layers: 1
    log-interval: 2
reference:
  flags:
    log-interval: null
symptom: {tensor: logged mtp_1 loss, by_step: 2}
