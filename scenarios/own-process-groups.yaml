format: 1
summary: A model with its own process groups, whose caller takes whole logits, trains like one rank.
job:
  base: hunt-moe
  ranks: 2
  groups: own
  loss: logits
  arguments:
    GPTModel.parallel_output: false
    GPTModel.scatter_embedding_sequence_parallel: false
  flags: {tensor-model-parallel-size: 2, sequence-parallel: true}
reference:
  base: hunt-moe
