format: 1
summary: Two replicas read GPTDataset, and reach the validation loss, as one rank does.
marks: [nightly]
job:
  base: hunt-dense
  ranks: 2
  data: {dataset: gpt}
  flags: {eval-iters: 2, eval-interval: 1, micro-batch-size: 1}
reference:
  ranks: 1
  flags: {micro-batch-size: 2}
