# Megatron-LM !3667, fixed by a77a883e24.
format: 1
summary: An uneven interleaved pipeline numbers its layers in order.
job:
  base: hunt-dense
  ranks: 3
  flags:
    num-layers: 10
    micro-batch-size: 1
    global-batch-size: 6
    pipeline-model-parallel-size: 3
    num-virtual-stages-per-pipeline-rank: 2
    decoder-last-pipeline-num-layers: 2
    # Keeps out the race of interleaved-send-buffer. Megatron then asks for three stages.
    no-overlap-p2p-communication: true
reference:
  ranks: 1
  flags:
    pipeline-model-parallel-size: null
    num-virtual-stages-per-pipeline-rank: null
    decoder-last-pipeline-num-layers: null
symptom: {tensor: "activation/*", by_step: 1}
