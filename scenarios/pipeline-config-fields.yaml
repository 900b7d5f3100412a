format: 1
summary: The pipeline's fields that have no flag, a causal mask and evaluating do not change training.
job:
  base: hunt-moe
  ranks: 2
  data: {attention_mask: true}
  arguments:
    TransformerConfig.batch_p2p_comm: false
    TransformerConfig.deallocate_pipeline_outputs: false
    TransformerConfig.variable_seq_lengths: true
  flags: {pipeline-model-parallel-size: 2, eval-iters: 1, eval-interval: 1}
reference:
  base: hunt-moe
