# Silent bugs that Megatron-LM fixed, chosen from the subjects and diffs of its commits before the
# hunt ran on any of them. The summaries are model-written. Most lie on paths that
# megatron.training reaches without Transformer Engine; `needs` says what the others lack on a CPU.
format: 1
bugs:
  - {fix: 2e12e2cf71, upstream: "#6748", scenario: repeated-mtp-aux-loss-log, summary: The logged aux loss is averaged over too many layers with a repeated MTP layer}
  - {fix: 32a03b77c5, upstream: "#5077", summary: A resharded distributed optimizer reads its state at the wrong offsets, needs: Transformer Engine or Apex}
  - {fix: 6183f9dbec, upstream: "#6099", summary: Muon's gradient norm miscounts expert biases, needs: Emerging-Optimizers}
  - {fix: cd4afffa64, upstream: "#5916", scenario: expert-gradient-group, summary: Expert gradients and their norm use the wrong group when ETP differs from TP}
  - {fix: 0afb41b97e, upstream: "#5967", scenario: mtp-per-token-log, summary: The logged MTP loss ignores per-token weighting (dev branch)}
  - {fix: 27e312ca10, upstream: "#4705", scenario: resume-parameter-groups, summary: Parameter groups swap learning rates on resume}
  - {fix: e3fe5508c9, upstream: "#5798", scenario: seq-aux-loss-microbatch, summary: The sequence aux loss shrinks with the microbatch size}
  - {fix: 4abeecce74, upstream: "#3199", scenario: z-loss-log, summary: The logged z-loss is not averaged over the ranks}
  - {fix: 60f338a9cd, upstream: "#5338", summary: A tensor that is not contiguous is left unreduced}
  - {fix: ec97c85a60, upstream: "#4070", summary: The sparse-attention indexer's loss is not averaged over microbatches, needs: Transformer Engine}
  - {fix: 9ef8a2a420, upstream: "#5047", scenario: router-loss-tensor-parallel, summary: Balancing and z-loss gradients shrink with TP under a per-token loss}
  - {fix: e0afe89a75, upstream: "#5034", scenario: mtp-embedding-rate, summary: The MTP stage's copy of the embedding is not treated as an embedding}
  - {fix: b25a76e000, upstream: "#4609", summary: The layer-wise optimizer's gather leaves weights in the gradient buffer, needs: Emerging-Optimizers}
  - {fix: 260cba7133, upstream: "#4047", scenario: interleaved-send-buffer, summary: A pipeline stage frees its output before the send ends}
  - {fix: a72c0278e6, upstream: "#4084", scenario: uninitialised-shards, summary: Weights that Megatron did not initialise are not marked as sharded}
  - {fix: 3548385ac3, upstream: "#3693", summary: Gradient reduction waits on the wrong stream with several optimizer instances, needs: CUDA streams}
  - {fix: d7500d4d2a, upstream: "#3396", scenario: mtp-empty-microbatch, summary: MTP divides by zero on a microbatch without loss tokens}
  - {fix: a22c40e8d6, upstream: "#3159", scenario: mtp-per-token-gradients, summary: MTP gradients are too small under a per-token loss}
  - {fix: 46b550591a, upstream: "#2691", scenario: expert-overlap-last-norm, summary: Overlapped expert parallelism skips the last norm on a stage without layers (dev branch)}
  - {fix: f6e0d425a5, upstream: "#2237", scenario: aux-loss-context-parallel, summary: The aux loss shrinks with context parallelism}
  - {fix: 8e2de5622b, upstream: "!3668", scenario: mtp-log-interval, summary: The logged MTP loss keeps only the last step of a logging interval}
  - {fix: a77a883e24, upstream: "!3667", scenario: uneven-interleaved-pipeline, summary: Layers are misnumbered in an uneven interleaved pipeline}
  - {fix: 9a45638758, upstream: "!3394", scenario: resume-unequal-stages, summary: Pipeline stages with different parameter groups resume wrongly}
  - {fix: 06e9f28b30, upstream: "!3594", scenario: mtp-tensor-parallel, summary: MTP is wrong under TP and miscounted in the logged aux loss}
  - {fix: 0504e973d8, upstream: "!2592", summary: Query-key scaling uses the layer's number within its stage}
  - {fix: 87d9d2506a, upstream: "!2851", scenario: aux-loss-per-token, summary: The aux loss nearly vanishes under a per-token loss}
  - {fix: e6d56d6828, upstream: "!2574", scenario: recompute-aux-loss-log, summary: Recomputation logs the aux loss twice}
  - {fix: 4f8974a400, upstream: "!2564", scenario: expert-gradient-average, summary: Expert gradients are misscaled when ETP differs from TP}

# From a second list, of the fixes of 14 months, those that need no GPU.
more_bugs:
  - {fix: 1ba0aa907e, upstream: "#4395", summary: The plain vision encoder has a causal mask}
  - {fix: a01a6c5fe9, upstream: "#4015", scenario: zero-count, summary: Zero gradients are counted in fp32}
  - {fix: 08857d9f71, upstream: "#3504", scenario: fp32-residual-dtype, summary: Each layer casts the fp32 residual back to bf16}
  - {fix: 7952d7eff1, upstream: "#3158", scenario: sft-truncation, summary: A long pack and its positions are cut at opposite ends}
  - {fix: b2e93909f0, upstream: "#3024", summary: Muon sums the experts' gradient norm over the wrong group}
  - {fix: 409f9544c1, upstream: "#2465", scenario: checkpoint-args-router, summary: A checkpoint does not bring the router's flags}
  - {fix: 08c377198b, upstream: "#2033", scenario: unset-attention-sink, summary: The attention sink and the router's bias are not initialised}
  - {fix: c94d58f326, upstream: "!4164", scenario: cached-loss-mask, summary: A padded sample changes the cached loss mask}
  - {fix: 62f0a9737d, upstream: "!2800", scenario: mla-yarn-scale, summary: MLA scales its scores by the wrong YaRN constant}

# From that list too, those that need a GPU and that a job has shown.
gpu_bugs:
  - {fix: df197a816f, upstream: "#6717", scenario: weight-sharding-validation, needs: a GPU, summary: The validation loss covers only a part of the batch under GTP}
  - {fix: 342faa43cd, upstream: "#6357", scenario: fsdp-fused-wgrad, needs: a GPU, summary: Each microbatch's fused weight gradient replaces the last one's under FSDP}
  - {fix: 814300c879, upstream: "#6373", scenario: cudagraph-recomputed-norm, needs: a GPU, summary: A local graph leaves out the gradient of a recomputed norm}
  - {fix: a4008d0f2f, upstream: "#2977", scenario: latent-delayed-wgrad, needs: a GPU, summary: The latent projections' delayed gradients are never computed}
  - {fix: e4b7259801, upstream: "#2202", scenario: mamba-norm-shards, needs: a GPU, summary: The gradient norm misses shards of Mamba's gated norm}
  - {fix: a82fa72d52, upstream: "!3478", scenario: precision-aware-fp8-norm, needs: a GPU, summary: The precision-aware optimizer's gradient norm is zero under FP8}
