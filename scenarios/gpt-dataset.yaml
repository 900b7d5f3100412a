format: 1
summary: A blend of GPTDatasets serves the same after a resume that takes its model from the checkpoint.
job:
  base: hunt-moe
  data: {dataset: gpt, blend: [2, 1]}
  flags:
    eod-mask-loss: true
    reset-position-ids: true
    reset-attention-mask: true
    position-embedding-type: learned_absolute
    eval-iters: 1
    eval-interval: 1
  resume: {at: 1}
  checkpoint_args: true
reference:
  resume: null
  checkpoint_args: false
exact: true
