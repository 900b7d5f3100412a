# What the hunt varies. A factor has levels, of which a case takes one or none; docs/hunting.md
# explains the keys. List a factor's plainest level first: findings are shrunk towards it.
format: 1

job: {base: hunt-dense}

# Earlier names, which users' files may still hold.
aliases:
  balancing: load-balancing
  biased: linear-bias
  cp2-ring: cp2-te
  engine-graphs: te-cudagraph
  gathering-dispatcher: allgather-dispatcher
  local-graphs: local-cudagraph
  noise: dropout-rate
  prediction: mtp-layers
  rates: decoupled-lr
  resume-as-twin: resume-resharded
  scores: attention-variant
  sequence-aux-loss: seq-aux-loss

# Both sides of a comparison have these.
models:
  depth:
    deep: {flags: {num-layers: 4}}
    deeper: {flags: {num-layers: 8}}
  length:
    # Graphs are captured only after some eager steps.
    long: {steps: 6, needs: [cuda]}
  precision:
    bf16: {flags: {bf16: true}}
  residual:
    fp32-residual: {with: [bf16], flags: {fp32-residual-connection: true}}
  fp8:
    fp8-tensorwise:
      <<: &fp8 {needs: [transformer-engine, fp8], with: [bf16], without: [mla, latent, gated-delta-net, packed]}
      # FP8 kernels want sizes that are multiples of 16, and blockwise ones of 128.
      flags: &wide {fp8-format: hybrid, fp8-recipe: tensorwise, hidden-size: 256,
                    ffn-hidden-size: 256, seq-length: 64, max-position-embeddings: 64,
                    init-method-std: 0.05}
    fp8-delayed: {<<: *fp8, flags: {<<: *wide, fp8-recipe: delayed}}
    fp8-blockwise:
      <<: *fp8
      flags: {<<: *wide, fp8-recipe: blockwise, seq-length: 256, max-position-embeddings: 256}
  update-rule:
    sgd: {flags: {optimizer: sgd}, without: [optimizer]}
    muon:
      needs: [emerging-optimizers]
      # By default each tensor-parallel rank orthogonalises its own block, in bf16. Each further
      # iteration multiplies the rounding noise.
      flags: {optimizer: muon, muon-tp-mode: duplicated, muon-fp32-matmul-prec: high,
              muon-coefficient-type: simple, muon-num-ns-steps: 1}
  batch:
    # Megatron sizes its datasets as if the batch did not grow.
    growing-batch:
      without: [fp8, dataset, sft-dataset]
      # Evaluation would otherwise take one microbatch from each replica.
      flags: {global-batch-size: null, step-batch-size-schedule: "0:4 64:8",
              eval-global-batch-size: 4}
  embeddings:
    tied: {flags: {untie-embeddings-and-output-weights: null}}
  positions:
    learned-positions: {flags: {position-embedding-type: learned_absolute},
                        without: [mla, mtp-layers]}
    scaled-rope: {flags: {use-rope-scaling: true, rope-scaling-factor: 4}, without: [mla]}
    interleaved-rope: {flags: {rotary-interleaved: true, rotary-percent: 0.5}, without: [mla]}
    mla-yarn:
      with: [mla]
      flags: {rotary-scaling-factor: 40, rope-type: yarn, mscale-all-dim: 0.7, no-rope-fusion: true}
  biases:
    linear-bias:
      without: [shared-experts]
      flags: {disable-bias-linear: null, normalization: LayerNorm}
  activation:
    squared-relu: {flags: {swiglu: null, squared-relu: true, no-bias-gelu-fusion: true}}
    gelu: {flags: {swiglu: null}, without: [experts]}
  attention:
    grouped-queries: {flags: {group-query-attention: true, num-query-groups: 2}}
    one-query-group: {flags: {group-query-attention: true, num-query-groups: 1}}
    mla:
      flags: {multi-latent-attention: true, q-lora-rank: 16, kv-lora-rank: 16, qk-head-dim: 8,
              qk-pos-emb-head-dim: 4, v-head-dim: 8, rope-type: rope, no-rope-fusion: true}
  query-norm:
    qk-norm: {flags: {qk-layernorm: true}}
  attention-variant:
    gated-attention: {flags: {attention-output-gate: true}, without: [mla]}
    attention-sink: {flags: {softmax-type: learnable}}
    layer-scaling: {flags: {apply-query-key-layer-scaling: true}}
  window:
    sliding-window: {flags: {window-size: "5,0"}, without: [mla, context]}
  mixer:
    gated-delta-net:
      needs: [transformer-engine, flash-linear-attention]
      without: [mla, context, packed]
      flags: {experimental-attention-variant: gated_delta_net, linear-attention-freq: 2,
              linear-key-head-dim: 16, linear-value-head-dim: 16, linear-num-key-heads: 2,
              linear-num-value-heads: 4, gdn-kernel-backend: torch}
    mamba:
      needs: [transformer-engine, mamba-ssm]
      without: &not-hybrid [depth, mla, mtp-layers, moe-alternating, pp2-loss-alone, packed,
                            expert-overlap, fp8]
      flags: {hybrid-layer-pattern: "M*M-", num-layers: null, mamba-state-dim: 16,
              mamba-head-dim: 16, mamba-num-groups: 2, disable-mamba-mem-eff-path: true}
    hybrid-moe:
      needs: [transformer-engine]
      with: [moe]
      without: *not-hybrid
      flags: {hybrid-layer-pattern: "*E*E", num-layers: null, moe-grouped-gemm: true}
  experts:
    moe:
      without: [mamba]
      flags: &moe {num-experts: 4, moe-router-topk: 2,
                   moe-router-load-balancing-type: none, moe-token-dispatcher-type: alltoall}
    moe-alternating: {flags: {<<: *moe, moe-layer-freq: 2}}
  latent:
    latent-moe: {needs: [transformer-engine], with: [experts], flags: {moe-latent-size: 16}}
  shared-experts:
    shared-expert: {with: [experts], flags: {moe-shared-expert-intermediate-size: 32}}
    gated-shared-expert:
      with: [experts]
      flags: {moe-shared-expert-intermediate-size: 32, moe-shared-expert-gate: true}
  # The coefficients are large, so that an error in a small term shows in the gradients.
  load-balancing:
    aux-loss:
      with: [experts]
      flags: {moe-router-load-balancing-type: aux_loss, moe-aux-loss-coeff: 0.1}
    seq-aux-loss:
      with: [experts]
      flags: {moe-router-load-balancing-type: seq_aux_loss, moe-aux-loss-coeff: 0.1}
    global-aux-loss:
      with: [experts]
      flags: {moe-router-load-balancing-type: global_aux_loss, moe-aux-loss-coeff: 0.1}
  router-loss:
    z-loss: {with: [experts], flags: {moe-z-loss-coeff: 0.1}}
  router:
    expert-bias:
      with: [experts]
      flags: {moe-router-score-function: sigmoid, moe-router-enable-expert-bias: true}
  dropping:
    capacity: {with: [experts], flags: {moe-expert-capacity-factor: 1.0}}
  mtp-layers:
    mtp: {flags: {mtp-num-layers: 1, mtp-loss-scaling-factor: 1.0}}
    repeated-mtp:
      flags: {mtp-num-layers: 2, mtp-use-repeated-layer: true, mtp-loss-scaling-factor: 1.0}
  documents:
    padded: {data: {layout: padded}}
    # Some documents are all prompt, and have no loss.
    prompted: {data: {layout: padded, prompt: 10}}
  dataset:
    gpt-dataset: {data: {dataset: gpt}, without: [documents]}
    blended-dataset: {data: {dataset: gpt, blend: [2, 1]}, without: [documents]}
  # With these, samples have unequal numbers of tokens with a loss.
  masked-data:
    document-masks:
      with: [dataset]
      flags: {eod-mask-loss: true, reset-position-ids: true, reset-attention-mask: true}
    sft-dataset: {data: {dataset: sft}, without: [dataset, documents]}
  validation:
    validation-loss: {flags: {eval-iters: 1, eval-interval: 1}}
  smoothing:
    label-smoothing:
      without: [fused-loss]
      arguments: {vocab_parallel_cross_entropy.label_smoothing: 0.1}
  dropout-rate:
    dropout: {flags: {hidden-dropout: 0.1, attention-dropout: 0.1}}
  decoupled-lr:
    embedding-rate: {flags: {decoupled-lr: 3e-2, decoupled-min-lr: 3e-2}}
  # A factor, so that a wrong figure in the log does not keep the hunt from the layouts behind it.
  log:
    logged-losses: {advice: ["lossgap.worker.logged:LOGGED_METRICS"]}
    logged-norm: {advice: ["lossgap.worker.logged:LOGGED_METRICS"], flags: {log-params-norm: true}}
    logged-means: {advice: ["lossgap.worker.logged:LOGGED_MEANS"], without: [restart]}
  counting:
    logged-zeros: {flags: {log-num-zeros-in-grad: true}}

# None of these may change the result, so the reference goes without them. Where one rightly may,
# as lossgap/jobs/variations.py says, the reference keeps it and the others are still compared.
variations:
  tensor:
    tp2: {flags: {tensor-model-parallel-size: 2}, without: [experts]}
    tp2-sp: {flags: {tensor-model-parallel-size: 2, sequence-parallel: true}}
  pipeline:
    pp2: {flags: {pipeline-model-parallel-size: 2}}
    pp2-uneven:
      with: [deep]
      flags: {pipeline-model-parallel-size: 2, decoder-last-pipeline-num-layers: 1}
    pp2-interleaved:
      with: [deep, mbs1]
      flags: {pipeline-model-parallel-size: 2, num-virtual-stages-per-pipeline-rank: 2}
    pp2-interleaved-uneven:
      with: [deep, mbs1]
      flags: {pipeline-model-parallel-size: 2, num-virtual-stages-per-pipeline-rank: 2,
              decoder-last-pipeline-num-layers: 2}
    pp2-loss-alone:
      without: [depth, mtp-layers]
      flags: {pipeline-model-parallel-size: 2, pipeline-model-parallel-layout: Ett|L}
    pp2-interleaved-loss-alone:
      with: [deep, mbs1]
      without: [mtp-layers]
      flags: {pipeline-model-parallel-size: 2, pipeline-model-parallel-layout: Ett|t|t|L}
    # The middle stage has neither the embedding nor the loss.
    pp3:
      with: [deep]
      without: [expert-overlap]
      flags: {pipeline-model-parallel-size: 3, decoder-first-pipeline-num-layers: 2}
    # Only with three stages may an interleaved pipeline wait for each of its messages.
    pp3-interleaved-blocking:
      with: [deeper, mbs1]
      without: [expert-overlap, p2p]
      flags: {pipeline-model-parallel-size: 3, num-virtual-stages-per-pipeline-rank: 2,
              decoder-last-pipeline-num-layers: 4, no-overlap-p2p-communication: true,
              microbatch-group-size-per-virtual-pipeline-stage: 4}
    pp2-mtp-alone:
      with: [mtp, mbs1]
      without: [depth]
      flags: {pipeline-model-parallel-size: 2, pipeline-model-parallel-layout: Et|t|m|L}
  data:
    dp2: {replicas: 2}
  context:
    cp2: {device: cpu, flags: {context-parallel-size: 2}}
    # Transformer Engine's context-parallel attention has no fp32 kernel.
    cp2-te: {needs: [transformer-engine], with: [bf16], flags: {context-parallel-size: 2}}
  expert-parallel:
    ep2: {with: [experts], flags: {expert-model-parallel-size: 2}}
  expert-tensor:
    etp1: {with: [experts, tp2-sp], flags: {expert-tensor-parallel-size: 1}}
    etp2: {with: [experts], without: [tensor], flags: {expert-tensor-parallel-size: 2}}
  microbatch:
    mbs1: {flags: {micro-batch-size: 1}}
  loss-weighting:
    per-token-loss: {flags: {calculate-per-token-loss: true}}
  optimizer:
    distributed-optimizer: {flags: {use-distributed-optimizer: true}}
    overlapped-gather:
      with: [overlapped-reduce]
      flags: {use-distributed-optimizer: true, overlap-param-gather: true}
  optimizer-state:
    precision-aware:
      needs: [transformer-engine]
      with: [optimizer, bf16]
      without: [muon]
      flags: {use-precision-aware-optimizer: true}
    offloaded-optimizer:
      needs: [cuda]
      with: [optimizer]
      without: [muon]
      flags: {use-precision-aware-optimizer: true, optimizer-cpu-offload: true,
              optimizer-offload-fraction: 0.5}
    fsdp-precision-aware:
      needs: [transformer-engine]
      with: [fsdp, bf16]
      without: [torch-fsdp2, fsdp-v2]
      flags: {use-precision-aware-optimizer: true}
  fp8-weights:
    fp8-param-gather: {needs: [fp8], with: [fp8, optimizer], flags: {fp8-param-gather: true}}
  fsdp:
    fsdp-params:
      <<: &fsdp
        with: [data]
        without: [optimizer, update-rule, reduction, averaging, restart, pipeline, uninitialised,
                  expert-overlap, graphs]
      flags: &megatron-fsdp
        use-megatron-fsdp: true
        use-distributed-optimizer: true
        ckpt-format: fsdp_dtensor
        megatron-fsdp-main-grads-dtype: fp32
        data-parallel-sharding-strategy: optim_grads_params
    fsdp-grads: {<<: *fsdp, flags: {<<: *megatron-fsdp, data-parallel-sharding-strategy: optim_grads}}
    fsdp-optimizer: {<<: *fsdp, flags: {<<: *megatron-fsdp, data-parallel-sharding-strategy: optim}}
    fsdp-unsharded: {<<: *fsdp, flags: {<<: *megatron-fsdp, data-parallel-sharding-strategy: no_shard}}
    fsdp-double-buffer:
      <<: *fsdp
      needs: [cuda]
      flags: {<<: *megatron-fsdp, fsdp-double-buffer: true}
    fsdp-v2:
      <<: *fsdp
      needs: [cuda, transformer-engine]
      flags: {<<: *megatron-fsdp, megatron-fsdp-version: 2, use-distributed-optimizer: null}
    torch-fsdp2:
      with: [data]
      without: [optimizer, update-rule, reduction, averaging, restart, pipeline, uninitialised,
                expert-overlap, graphs, expert-parallel, expert-tensor, tied]
      flags: {use-torch-fsdp2: true}
  weight-sharding:
    gtp2:
      <<: &gtp
        needs: [transformer-engine]
        without: [tensor, data, context, averaging, expert-parallel, expert-tensor]
        replicas: 2
      flags: {tensor-parallel-num-weight-shards: 2}
    expert-gtp2:
      <<: *gtp
      with: [experts]
      flags: {tensor-parallel-num-weight-shards: 2, expert-tensor-parallel-num-weight-shards: 2}
  reduction:
    overlapped-reduce: {flags: {overlap-grad-reduce: true, ddp-bucket-size: 5000}}
  averaging:
    average-in-collective: {flags: {ddp-average-in-collective: true}, without: [per-token-loss]}
  recompute:
    recompute-all:
      flags: {recompute-granularity: full, recompute-method: uniform, recompute-num-layers: 1}
    recompute-block:
      flags: {recompute-granularity: full, recompute-method: block, recompute-num-layers: 1}
    recompute-modules:
      flags: {recompute-granularity: selective, recompute-modules: [core_attn, mlp, layernorm]}
    recompute-experts:
      with: [experts]
      flags: {recompute-granularity: selective, recompute-modules: [moe]}
  dispatch:
    allgather-dispatcher:
      with: [experts]
      without: [capacity]
      flags: {moe-token-dispatcher-type: allgather}
    overlapped-shared-expert: {with: [shared-experts], flags: {moe-shared-expert-overlap: true}}
  expert-overlap:
    overlapped-experts:
      <<: &expert-overlap
        with: [ep2, bf16]
        without: [dispatch, recompute, pp2, pp2-uneven, pp2-loss-alone, repeated-mtp]
      flags: {overlap-moe-expert-parallel-comm: true}
    delayed-wgrad:
      <<: *expert-overlap
      needs: [transformer-engine]
      flags: {overlap-moe-expert-parallel-comm: true, delay-wgrad-compute: true}
  offloading:
    offloaded-activations:
      needs: [transformer-engine]
      flags: {fine-grained-activation-offloading: true, min-offloaded-tensor-size: 1,
              offload-modules: [attn_norm, qkv_linear, core_attn, attn_proj, mlp_norm]}
    offloaded-layers:
      needs: [transformer-engine]
      without: [pipeline, recompute, graphs]
      flags: {cpu-offloading-num-layers: 1}
  activation-fusion:
    unfused:
      flags: {no-bias-swiglu-fusion: true, no-bias-gelu-fusion: true, no-bias-dropout-fusion: true}
  wgrad-fusion:
    fused-wgrad:
      needs: [transformer-engine]
      without: [torch-fsdp2]
      flags: {no-gradient-accumulation-fusion: false}
  loss-fusion:
    fused-loss: {flags: {cross-entropy-loss-fusion: true, deterministic-mode: false}}
  kernels:
    unfused-rope: {needs: [transformer-engine], flags: {no-rope-fusion: true}}
    fused-permutation:
      needs: [transformer-engine]
      with: [experts]
      flags: {moe-permute-fusion: true}
    grouped-gemm:
      needs: [transformer-engine]
      with: [experts, bf16]
      flags: {moe-grouped-gemm: true}
  graphs:
    local-cudagraph:
      needs: [cuda, transformer-engine]
      with: [long]
      without: [experts, recompute-all, recompute-block]
      flags: {cuda-graph-impl: local, te-rng-tracker: true}
    router-cudagraph:
      needs: [cuda, transformer-engine]
      with: [long, hybrid-moe]
      without: [recompute-all, recompute-block]
      # The unfused all-to-all dispatcher has a fault of its own: cudagraph-permutation-index.
      flags: {cuda-graph-impl: local, cuda-graph-modules: [moe_router, moe_preprocess],
              te-rng-tracker: true, moe-permute-fusion: true}
    te-cudagraph:
      needs: [cuda, transformer-engine]
      with: [long]
      without: [recompute-all, recompute-block]
      flags: {cuda-graph-impl: transformer_engine, cuda-graph-modules: [attn], te-rng-tracker: true}
  padding:
    other-filler: {with: [documents], data: {filler: 101}}
    packed:
      needs: [transformer-engine]
      with: [documents, bf16]
      without: [capacity, seq-aux-loss, dropout]
      data: {layout: packed}
  initialisation:
    # As when a checkpoint follows. The harness then draws the matrices, but no vectors.
    uninitialised: {flags: {no-initialization: true}, without: [linear-bias, attention-sink]}
  restart:
    resume: {resume: {at: 1}}
    resume-legacy: {resume: {at: 1}, flags: {ckpt-format: torch}}
    resume-resharded:
      resume: {at: 1}
      resumes_as_reference: true
      # The second half would have no validation set for the samples that the first has counted.
      without: [optimizer, dropout, evaluating]
  evaluation:
    evaluating: {flags: {eval-iters: 1, eval-interval: 1}, without: [validation]}
    small-eval-microbatch: {with: [validation], without: [capacity], flags: {eval-micro-batch-size: 1}}
  log-interval:
    rarer-log: {with: [logged-means], flags: {log-interval: 2}}
  dataset-reading:
    unmapped-files: {with: [dataset], flags: {no-mmap-bin-files: true}}
  model-flags:
    checkpoint-args: {with: [restart], checkpoint_args: true}
  process-groups:
    own-groups: {groups: own}
  output:
    # Without labels, MTP has no target for its last token.
    loss-from-logits: {loss: logits, without: [mtp-layers]}
    gathered-logits:
      loss: logits
      with: [tensor]
      without: [mtp-layers, mamba, hybrid-moe]
      arguments: {GPTModel.parallel_output: false}
    runtime-gathered-logits:
      loss: logits
      with: [tensor]
      without: [mtp-layers, mamba, hybrid-moe]
      arguments: {GPTModel.forward.runtime_gather_output: true}
    gathered-output:
      with: [tensor]
      without: [mamba, hybrid-moe]
      arguments: {GPTModel.parallel_output: false}
  embedding-scatter:
    unscattered-embedding:
      with: [tp2-sp]
      without: [mamba, hybrid-moe]
      arguments: {GPTModel.scatter_embedding_sequence_parallel: false}
  attention-mask:
    explicit-mask: {data: {attention_mask: true}, without: [packed]}
  pipeline-outputs:
    kept-outputs:
      with: [pipeline]
      arguments: {TransformerConfig.deallocate_pipeline_outputs: false}
  p2p:
    unbatched-p2p: {with: [pipeline], arguments: {TransformerConfig.batch_p2p_comm: false}}
    unsynced-p2p: {with: [pipeline], arguments: {TransformerConfig.batch_p2p_sync: false}}
  p2p-shapes:
    variable-lengths:
      with: [pipeline]
      without: [allgather-dispatcher]
      flags: {moe-token-dispatcher-type: alltoall}
      arguments: {TransformerConfig.variable_seq_lengths: true}

legitimate:
  - with: [masked-data]
    keep: [loss-weighting]
    reason: with unequal documents, a mean over tokens is not a mean of microbatch means
  - with: [masked-data]
    without: [per-token-loss]
    keep: [microbatch, context]
    reason: each rank's microbatch weighs the same, however many tokens it has
  - with: [masked-data, mtp-layers]
    keep: [microbatch]
    reason: MTP, aux and z-losses are normalised within each microbatch
  - with: [dropout]
    keep: [embedding-scatter]
    reason: the embedding draws its dropout mask for the whole sequence, or for its own shard

excluded:
  - {with: [fsdp-v2, tensor], reason: &refused Megatron refuses it.}
  - {with: [latent-moe, overlapped-shared-expert], reason: *refused}
  - {with: [offloaded-activations, local-cudagraph], reason: *refused}
  - {with: [offloaded-activations, router-cudagraph], reason: *refused}
  - {with: [router-cudagraph, capacity], reason: *refused}
  - {with: [graphs, dropout, recompute-modules], reason: *refused}
  - {with: [fsdp-v2, fused-wgrad], reason: *refused}
  - {with: [gated-delta-net, activation, fused-loss], reason: *refused}
  - {with: [sgd, optimizer-state], reason: *refused}
  - {with: [ep2, etp2], without: [mbs1], reason: The batch has one sample for each of four ranks.}
  - {with: [deeper], without: [pp3-interleaved-blocking], reason: Only it needs so many layers.}
  - with: [pp3-interleaved-blocking, variable-lengths]
    reason: It trains over NCCL, but over gloo, which screening uses, the stages wait for each other.
  - {with: [long], without: [graphs], reason: Only graphs are worth the time of more steps.}
  - {with: [learned-positions, offloaded-activations], without: [qk-norm], reason: *refused}
  - {with: [muon, optimizer, resume-legacy], reason: *refused}
  - {with: [mla, packed], reason: &no-kernel Transformer Engine has no kernel for it with such heads.}
  - {with: [mla, cp2-te], reason: *no-kernel}
  - {with: [fp8-delayed, restart], reason: Transformer Engine refuses to load its pickled scales.}
  - {with: [graphs, resume-resharded], reason: It resumes without graphs before one is captured.}
  - {with: [gated-delta-net, mtp-layers], reason: *refused}
  - with: [experts, linear-bias]
    device: cuda
    reason: Transformer Engine's experts refuse a bias unless a fusion is off, which the reference has.
  - with: [linear-bias, recompute-modules]
    device: cuda
    reason: It hangs (recompute-mlp-bias), and on a GPU only the whole timeout tells.
  - with: [learned-positions, linear-bias, qk-norm]
    reason: The key norm's bias then cancels in the softmax, and its gradient is all rounding.
  - with: [packed, pipeline]
    without: [variable-lengths]
    reason: Packs differ in length, and the stages have to tell each other.
  - with: [graphs, small-eval-microbatch]
    reason: A graph serves the one shape with which it was captured.
  - with: [restart, optimizer]
    device: cpu
    reason: Without Transformer Engine or Apex, the distributed optimizer cannot load its state.
  - with: [resume-resharded, expert-parallel]
    device: cpu
    reason: The experts' optimizer cannot join the dense one (resume-without-expert-groups).
  - with: [resume-resharded, expert-tensor]
    device: cpu
    reason: The experts' optimizer cannot join the dense one (resume-without-expert-groups).

# Any other error is a finding.
refusals:
  - raised_in: "*validate_args"
  - raised_in: __post_init__
  - error: NotImplementedError
  - text: "*not*support*"
  - text: "*unsupported*"
  - text: "*only*support*"
  - text: "*incompatible*"
  - text: "*not compatible*"
  - text: "*only compatible*"
  - text: "*divisible*"

# The hunt tries each once, and spends no more time on those that the target shows.
known:
  - with: [capacity, other-filler]
    symptom: {tensor: "routing/*"}
    reason: Padding takes experts' capacity (router-padding-capacity).
  - with: [tied, mtp-layers, pipeline]
    symptom: {error: AssertionError, text: dict_keys}
    reason: The last stage's checkpoint map asserts that it has no output weight (tied-mtp-pipeline).
  - with: [experts, linear-bias]
    without: [expert-parallel, etp2]
    shown_with: [squared-relu]
    symptom: {error: RuntimeError, text: inplace}
    reason: The plain experts add their bias in place to a view (expert-linear-bias-in-place).
  - with: [mla, tensor]
    symptom: {tensor: "grad/*", by_step: 1}
    reason: The gradient of the key's rotary part is not summed over ranks (mla-tensor-parallel).
  - with: [pp2-mtp-alone]
    symptom: {tensor: "grad/embedding.*", by_step: 1}
    reason: Two copies of the embedding on one rank do not share their gradients (mtp-own-stage).
  - with: [logged-norm, overlapped-gather]
    shown_with: [data]
    symptom: {tensor: logged params norm}
    reason: The logged norm reads weights that are not gathered yet (logged-norm-overlapped-gather).
  - with: [etp2, resume-legacy]
    symptom: {tensor: "activation/*"}
    reason: A legacy checkpoint's name has no expert-tensor rank (legacy-checkpoint-expert-shards).
  - with: [load-balancing, log, pp2-loss-alone, context]
    symptom: &halved {tensor: logged *load_balancing_loss, by_step: 1}
    reason: &empty A last stage without experts does not sum the logged loss (aux-loss-log-empty-stage).
  - {with: [load-balancing, log, pp2-loss-alone, tensor], symptom: *halved, reason: *empty}
  - {with: [load-balancing, log, moe-alternating, pipeline, context], symptom: *halved, reason: *empty}
  - {with: [load-balancing, log, moe-alternating, pipeline, tensor], symptom: *halved, reason: *empty}
  - with: [z-loss, log, pp2-loss-alone, tensor]
    symptom: {tensor: logged z_loss, by_step: 1}
    reason: *empty
  - {with: [global-aux-loss, log, moe-alternating, pipeline, data], symptom: *halved, reason: *empty}
  - with: [experts, documents, tp2-sp, pipeline]
    shown_with: [load-balancing]
    symptom: {error: RuntimeError, text: must match the size}
    reason: Only the first stage scatters the padding mask (padding-mask-later-stages).
  - with: [global-aux-loss, log, pp2-loss-alone, data]
    symptom: {tensor: logged global_load_balancing_loss, by_step: 1}
    reason: A last stage without experts halves the logged global aux loss too.
  - with: [z-loss, documents, tp2-sp]
    symptom: {tensor: "grad/*.router.weight", by_step: 1}
    reason: &own-mean The z-loss is a mean over each rank's real tokens (z-loss-padding-sequence-parallel).
  - with: [z-loss, documents, log, context, per-token-loss]
    symptom: {tensor: logged z_loss, by_step: 1}
    reason: *own-mean
  - with: [global-aux-loss, repeated-mtp, recompute]
    symptom: {tensor: "grad/mtp.*", by_step: 1}
    reason: Recomputing reorders the running counts (global-aux-loss-repeated-mtp-recompute).
  - with: [te-cudagraph]
    without: [precision]
    symptom: {tensor: "grad/*"}
    reason: The graph's static input is bf16 in an fp32 job (te-cudagraph-fp32).
  - with: [muon, optimizer]
    without: [precision]
    symptom: {error: AssertionError, text: self.config}
    reason: The layer-wise optimizer wraps Muon only in bf16 (muon-layer-wise-fp32).
  - with: [label-smoothing, tensor]
    symptom: {tensor: "grad/*", by_step: 1}
    reason: Smoothing sees one rank's vocabulary (label-smoothing-tensor-parallel).
  - with: [gathered-output]
    symptom: {tensor: lm loss, by_step: 1}
    reason: The loss takes gathered logits for one rank's part (gathered-logits-loss).
  - with: [own-groups, pp2-loss-alone]
    symptom: {tensor: "activation/*", by_step: 1}
    reason: &layout A layout asks parallel_state for the stage (pipeline-layout-own-groups).
  - {with: [own-groups, pp2-interleaved-loss-alone], symptom: {tensor: "activation/*"}, reason: *layout}
  - with: [checkpoint-args, qk-norm]
    symptom: &forgotten {tensor: "activation/*"}
    reason: &unrestored The checkpoint does not bring this flag (checkpoint-args-qk-layernorm).
  - {with: [checkpoint-args, attention-sink], symptom: *forgotten, reason: *unrestored}
  - {with: [checkpoint-args, scaled-rope], symptom: {tensor: "grad/*"}, reason: *unrestored}
  - {with: [checkpoint-args, sliding-window], symptom: *forgotten, reason: *unrestored}
  - {with: [checkpoint-args, gated-shared-expert], symptom: *forgotten, reason: *unrestored}
  - {with: [checkpoint-args, mla], symptom: {error: CheckpointException}, reason: *unrestored}
  - with: [checkpoint-args, gated-attention]
    symptom: {error: CheckpointException}
    reason: *unrestored
  - with: [checkpoint-args, gated-delta-net]
    symptom: {error: CheckpointException}
    reason: *unrestored
  - with: [own-groups, mla, tensor]
    symptom: {error: RuntimeError, text: split_with_sizes}
    reason: MLA gathers over the group of parallel_state (mla-own-groups).
  - with: [own-groups, moe-alternating, pipeline]
    symptom: {tensor: "activation/*", by_step: 1}
    reason: &stage The builder asks parallel_state for the stage (moe-layer-pattern-own-groups).
  - {with: [own-groups, gated-delta-net, pipeline], symptom: {tensor: "activation/*"}, reason: *stage}
  - {with: [own-groups, moe, pp2-uneven], symptom: {tensor: lm loss, by_step: 1}, reason: *stage}
  - {with: [own-groups, moe, pp3], symptom: {tensor: lm loss, by_step: 1}, reason: *stage}
  - with: [own-groups, moe, pp3-interleaved-blocking]
    symptom: {tensor: lm loss, by_step: 1}
    reason: *stage
  - with: [own-groups, torch-fsdp2]
    symptom: {tensor: "grad/*", by_step: 1}
    reason: The wrapper takes its group from parallel_state (torch-fsdp2-own-groups).
  - with: [own-groups, experts, documents, tp2-sp]
    shown_with: [load-balancing]
    symptom: {error: RuntimeError, text: must match the size}
    reason: The padding mask is scattered over the group of parallel_state (padding-mask-own-groups).
  - with: [global-aux-loss, data]
    oracle: transformers
    symptom: &shared-out {tensor: "grad/*.router.weight", by_step: 1}
    reason: &averaged The ranks' shares of the loss are averaged (global-aux-loss-data-parallel).
  - {with: [global-aux-loss, ep2], oracle: transformers, symptom: *shared-out, reason: *averaged}
  - {with: [global-aux-loss, etp2], oracle: transformers, symptom: *shared-out, reason: *averaged}
  - with: [logged-norm, torch-fsdp2]
    symptom: {tensor: logged params norm, by_step: 1}
    reason: The logged norm is that of one rank's shards (logged-norm-torch-fsdp2).
  - with: [logged-norm, fsdp, ep2]
    symptom: {tensor: logged params norm, by_step: 1}
    reason: The logged norm lacks the other ranks' experts (logged-norm-fsdp-experts).
  - with: [repeated-mtp, fsdp, recompute]
    symptom: {tensor: "grad/mtp.*", by_step: 1}
    reason: One depth's gradient replaces the other's (repeated-mtp-fsdp-recompute).
  - with: [repeated-mtp, fsdp, fused-wgrad]
    symptom: {tensor: "grad/mtp.*", by_step: 1}
    reason: So does one depth's fused gradient (repeated-mtp-fsdp-fused-wgrad).
  - with: [logged-zeros, fsdp, tensor]
    shown_with: [learned-positions, padded, fsdp-optimizer]
    symptom: {tensor: num zeros}
    reason: Each tensor-parallel rank's copy of a weight is counted (fsdp-zero-count).
  - with: [fsdp-precision-aware, tensor]
    shown_with: [tp2-sp]
    symptom: {tensor: "grad/*norm*", by_step: 1}
    reason: The norms' gradients are not summed (fsdp-precision-aware-sequence-parallel).
  - with: [mtp-layers, weight-sharding, recompute-block]
    symptom: &wrong {tensor: "grad/*", by_step: 1}
    reason: &prefetched A recomputed layer's gradients are wrong (weight-sharding-mtp-recompute).
  - {with: [mtp-layers, weight-sharding, recompute-all], symptom: *wrong, reason: *prefetched}
  - with: [sgd, restart]
    symptom: {error: TypeError, text: not callable}
    reason: SGD has no function that makes its state for loading (sgd-resume).
  - with: [fsdp-unsharded, ep2]
    symptom: &too-small {tensor: grad norm, by_step: 1}
    reason: &own-experts The gradient norm lacks the other ranks' experts (fsdp-unsharded-expert-norm).
  - {with: [fsdp-unsharded, expert-tensor], symptom: *too-small, reason: *own-experts}
  - with: [fsdp-v2, etp2]
    symptom: {tensor: "grad/*.experts.*", by_step: 1}
    reason: The experts' gradients are twice too large (fsdp-v2-expert-tensor).
  - with: [torch-fsdp2, per-token-loss]
    symptom: {tensor: "grad/*", by_step: 1}
    reason: The gradients are never divided by the number of tokens (torch-fsdp2-per-token-loss).
  - with: [gated-attention, offloaded-activations]
    symptom: {error: AcceleratorError}
    reason: The gate is read from memory that is gone (gated-attention-offloading).
  - with: [recompute-all, offloaded-activations]
    shown_with: [mla]
    symptom: &freed {error: AcceleratorError}
    reason: &recomputed A copy fails, or memory is read that is gone (offloading-full-recompute).
  - {with: [recompute-block, offloaded-activations], shown_with: [mla], symptom: *freed, reason: *recomputed}
  - with: [pipeline, offloaded-activations]
    symptom: &mismatch {error: AssertionError, text: Chunk mismatch}
    reason: &chunk A microbatch with one layer to offload ends too early (offloading-single-layer).
  - {with: [gated-delta-net, offloaded-activations], symptom: *mismatch, reason: *chunk}
  - {with: [mamba, offloaded-activations], symptom: *mismatch, reason: *chunk}
  - with: [pipeline, local-cudagraph]
    symptom: {error: AssertionError, text: fwd_buffer_reuse_ref_count}
    reason: The microbatches' graphs share the cached rotary embedding (cudagraph-pipeline-rope).
  - with: [pipeline, router-cudagraph]
    symptom: {error: RuntimeError, text: NaN}
    reason: The pipeline frees the graph's own output tensor (cudagraph-pipeline-output).
  - with: [mamba, fsdp, validation]
    shown_with: [fsdp-optimizer]
    symptom: &sharded {error: RuntimeError, text: DTensor}
    reason: &cache Evaluation fills Mamba's cache from sharded weights (mamba-fsdp-evaluation).
  - with: [mamba, fsdp, evaluating]
    shown_with: [fsdp-optimizer]
    symptom: *sharded
    reason: *cache
  - with: [resume-resharded, ep2]
    device: cuda
    symptom: &regrouped {error: ValueError}
    reason: &groups The experts' parameter groups do not join the others (resume-without-expert-groups).
  - {with: [resume-resharded, expert-tensor], device: cuda, symptom: *regrouped, reason: *groups}
  - {with: [resume-resharded, experts, weight-sharding], symptom: *regrouped, reason: *groups}
  - with: [sgd, moe-alternating, pipeline, ep2]
    device: cuda
    symptom: &no-first {error: IndexError}
    reason: &first The fused SGD needs a parameter in its first group (sgd-empty-group).
  - {with: [sgd, moe-alternating, pipeline, etp2], device: cuda, symptom: *no-first, reason: *first}
  - {with: [sgd, moe-alternating, pipeline, weight-sharding], symptom: *no-first, reason: *first}
  - with: [weight-sharding, fused-wgrad]
    symptom: {error: RuntimeError, text: invalid gradient}
    reason: A layer returns a gradient of the unsharded shape (weight-sharding-fused-wgrad).
  - with: [weight-sharding, offloading]
    symptom: {error: RuntimeError, text: columnwise}
    reason: The backward pass gets a shard that it cannot multiply (weight-sharding-offloading).
  - with: [weight-sharding, optimizer, resume-legacy]
    symptom: {error: AssertionError, text: data_parallel_group}
    reason: Saving finds no gloo group (weight-sharding-legacy-checkpoint).
  - with: [weight-sharding, local-cudagraph]
    symptom: {error: AcceleratorError, text: unjoined}
    reason: The capture ends with work on another stream (weight-sharding-cudagraph).
  - with: [weight-sharding, fp8-param-gather]
    symptom: {error: RuntimeError, text: NaN}
    reason: The second step's gradients are NaN (weight-sharding-fp8-weights).
  - with: [router-cudagraph, overlapped-shared-expert]
    symptom: {error: AssertionError, text: IDLE}
    reason: The shared expert is started twice (cudagraph-overlapped-shared-expert).
  - with: [router-cudagraph, recompute-experts]
    symptom: {error: AcceleratorError}
    reason: An illegal memory access (cudagraph-recomputed-experts).
  - with: [offloaded-optimizer, resume-legacy]
    symptom: {error: StoppedEarly}
    reason: Megatron exits with 0 as it loads (offloaded-optimizer-legacy-checkpoint).
  - with: [tied, pipeline, weight-sharding]
    symptom: &drifting {tensor: "*embedding*", invariant: replicas}
    reason: The two copies of the embedding round differently (tied-pipeline-weight-sharding).
  - with: [tied, pipeline, offloaded-optimizer]
    symptom: *drifting
    reason: The two copies of the embedding round differently (tied-pipeline-offloaded-optimizer).
  - with: [mtp-layers, pipeline, weight-sharding]
    shown_with: [pp2-uneven]
    symptom: *drifting
    reason: So do the embedding and MTP's copy of it (tied-pipeline-weight-sharding).
  - with: [mtp-layers, pipeline, offloaded-optimizer]
    shown_with: [pp2-interleaved]
    symptom: *drifting
    reason: So do the embedding and MTP's copy of it (tied-pipeline-offloaded-optimizer).
  - with: [gated-delta-net, weight-sharding]
    symptom: {error: AssertionError, text: in_proj}
    reason: The checkpoint map expects the whole projection (weight-sharding-linear-attention).
  - with: [one-query-group, tensor, offloaded-layers]
    symptom: {error: TypeError, text: cannot pickle}
    reason: The attention copies the config, which holds a stream (shared-expert-layer-offloading).
  - with: [moe-alternating, expert-overlap]
    symptom: {tensor: grad/decoder.final_layernorm.weight, by_step: 1}
    reason: After a dense last layer, the final norm is skipped (expert-overlap-dense-last-layer).
  - with: [shared-experts, offloaded-layers]
    symptom: {error: TypeError, text: cannot pickle}
    reason: A layer copies the config, which holds a stream (shared-expert-layer-offloading).
  - with: [linear-bias, recompute-modules]
    device: cpu
    symptom: {error: Hung}
    reason: The recomputed MLP returns its bias, and recurses for ever (recompute-mlp-bias).
