format: 1
summary: SFTDataset packs and truncates conversations, and evaluating changes no bit of training.
job:
  base: hunt-dense
  data: {dataset: sft}
  flags: {attention-dropout: 0.1, eval-iters: 1, eval-interval: 1}
reference:
  flags: {eval-iters: null, eval-interval: null}
exact: true
