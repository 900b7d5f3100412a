"""What transformers has to compute for a job. A flag is modelled, known harmless, or refused."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lossgap.errors import BadInput
from lossgap.families.configs import Size
from lossgap.families.matching import Blueprint, blueprint_of
from lossgap.families.structure import STRUCTURAL, flag_value, structure_of
from lossgap.jobs.schema import Data, Flags, Job
from lossgap.jobs.variations import VARIATIONS, matching

# What Megatron in fp32 may differ by, as an L2 distance relative to the norm.
LIMIT = 1e-5

# Beside the variations: kernels, logs, and initialisation, which is lossgap's.
_HARMLESS = """*fusion* fused-residual-rmsnorm *moe-grouped-gemm moe-token-dispatcher-type
    moe-router-dtype moe-router-padding-* transformer-impl attention-backend use-flash-attn
    gdn-kernel-backend mamba-kernel-backend disable-mamba-mem-eff-path no-persist-layer-norm
    use-mcore-models deterministic-mode enable-experimental te-rng-tracker
    attention-softmax-in-fp32 apply-query-key-layer-scaling fp32-residual-connection
    accumulate-allreduce-grads-in-fp32 use-precision-aware-optimizer
    use-cpu-initialization init-method-xavier-uniform embedding-init-method-std
    yarn-correction-range-round-to-int distributed-* manual-gc* empty-unused-memory-level
    log-* *-logging timing-log-* tensorboard-* *check-for-* rerun-mode save save-interval
    eval-interval eval-iters=0 num-workers no-create-attention-mask-in-dataloader"""
# Of a job's `arguments`, those that only move or split tensors.
_HARMLESS_ARGUMENTS = """GPTModel.parallel_output GPTModel.scatter_embedding_sequence_parallel
    GPTModel.forward.runtime_gather_output TransformerConfig.deallocate_pipeline_outputs
    TransformerConfig.batch_p2p_* TransformerConfig.variable_seq_lengths
    DistributedDataParallel.disable_bucketing"""
_LAYOUT_AND_VOCABULARY = "vocab-size make-vocab-size-divisible-by"
_LOGGING = ("lossgap.worker.logged:LOGGED_METRICS", "lossgap.worker.logged:FIGURES")
_AUX_LOSSES = ("aux_loss", "seq_aux_loss", "global_aux_loss")


class Recipe(Struct, frozen=True, kw_only=True, rename="kebab"):
    """The flags that say how the model is trained, with Megatron's defaults."""

    seq_length: Size
    micro_batch_size: Size
    global_batch_size: Size | None = None
    init_method_std: float = 0.02
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1

    log_params_norm: bool = False
    calculate_per_token_loss: bool = False
    moe_router_load_balancing_type: str | list[str] = "aux_loss"
    moe_aux_loss_coeff: float | list[float] = 0.0
    moe_z_loss_coeff: float = 0.0
    moe_router_enable_expert_bias: bool = False
    moe_router_bias_update_rate: float = 1e-3
    mtp_num_layers: int = 0
    mtp_loss_scaling_factor: float = 0.1
    mtp_use_repeated_layer: bool = False

    optimizer: Literal["adam", "sgd"] = "adam"
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_eps: float = 1e-8
    sgd_momentum: float = 0.9
    clip_grad: float = 1.0
    weight_decay: float = 0.01
    apply_wd_to_qk_layernorm: bool = False
    start_weight_decay: float = 0.0
    end_weight_decay: float = 0.0
    weight_decay_incr_style: Literal["constant", "linear", "cosine"] = "constant"

    lr: float
    min_lr: float = 0.0
    decoupled_lr: float | None = None
    decoupled_min_lr: float | None = None
    lr_warmup_init: float = 0.0
    lr_warmup_iters: int = 0
    lr_warmup_fraction: float | None = None
    lr_decay_iters: Size | None = None
    lr_decay_style: Literal["constant", "linear", "cosine", "inverse-square-root", "WSD"] = "linear"
    lr_wsd_decay_iters: int = 0
    lr_wsd_decay_style: Literal["exponential", "linear", "cosine", "minus_sqrt"] = "exponential"

    def balancing(self) -> list[str]:
        kinds = self.moe_router_load_balancing_type
        return kinds if isinstance(kinds, list) else [kinds]

    def aux_losses(self) -> dict[str, float]:
        """The coefficient of each kind that is on."""
        given = self.moe_aux_loss_coeff
        pairs = zip(self.balancing(), given if isinstance(given, list) else [given], strict=False)
        return {kind: weight for kind, weight in pairs if kind in _AUX_LOSSES and weight}


class Plan(Struct, frozen=True, kw_only=True):
    """All that decides the reference's result. Jobs that differ only in layout share one."""

    blueprint: Blueprint
    recipe: Recipe
    # The job's steps, seed and data, and no flag.
    job: Job
    # The microbatches that run side by side. Only the global aux loss can tell.
    replicas: int
    sigmoid_scores: bool
    # Whether the job records what Megatron computes only for its log.
    logged: bool = False


def plan_of(job: Job) -> Plan:
    plan = _plan(job)
    if job.resume:
        ranks, flags = job.resume.ranks or job.ranks, job.flags | job.resume.flags
        if _plan(replace(job, ranks=ranks, flags=flags)) != plan:
            raise _refusal("resume", "the job trains differently after it")
    return plan


def _plan(job: Job) -> Plan:
    flags: Flags = {k: v for k, v in job.flags.items() if v is not None and v is not False}
    modelled = {field.encode_name: field for field in msgspec.structs.fields(Recipe)}
    harmless = matching(flags, " ".join((_HARMLESS, _LAYOUT_AND_VOCABULARY, *VARIATIONS.values())))
    if job.precision != "fp32":
        flag = "fp8-format" if job.precision == "fp8" else job.precision
        raise _refusal(flag, f"its limit of {LIMIT:g} is for fp32")
    if unknown := [name for name in flags if name not in {*STRUCTURAL, *modelled, *harmless}]:
        raise _refusal("', '".join(unknown), "it does not model that")
    if unknown := sorted(job.arguments.keys() - matching(job.arguments, _HARMLESS_ARGUMENTS)):
        raise _refusal("', '".join(unknown), "it does not model that")
    values = {
        field.name: flag_value(flags, name, field.type, None)
        for name, field in modelled.items()
        if name in flags or field.required
    }
    tensor, pipeline, context = (
        flag_value(flags, f"{kind}-parallel-size", Size, 1)
        for kind in ("tensor-model", "pipeline-model", "context")
    )
    recipe, replicas = Recipe(**values), max(1, job.ranks // (tensor * pipeline * context))
    together = recipe.micro_batch_size * replicas
    recipe = replace(recipe, global_batch_size=recipe.global_batch_size or together)
    if (recipe.global_batch_size or 0) % together:
        raise BadInput(f"flags.global-batch-size: it is no multiple of {together}")
    multiple = flag_value(flags, "make-vocab-size-divisible-by", Size, 16) * tensor
    vocabulary = -(-flag_value(flags, "vocab-size", Size, 255) // multiple) * multiple
    if job.loss == "logits" and recipe.mtp_num_layers:
        raise _refusal("loss", "it does not model MTP without labels")
    _check(recipe, job.data, flags, split_sequence=context > 1)
    return Plan(
        blueprint=blueprint_of(flags, vocabulary),
        recipe=recipe,
        job=Job(steps=job.steps, seed=job.seed, data=job.data, tensors_every=job.tensors_every),
        replicas=replicas if "global_aux_loss" in recipe.aux_losses() else 1,
        sigmoid_scores=flags.get("moe-router-score-function") == "sigmoid",
        logged=any(name in _LOGGING for name in job.advice),
    )


def _check(recipe: Recipe, data: Data, flags: Flags, *, split_sequence: bool) -> None:
    """Refuse what is modelled only for some values, or only apart."""
    model = structure_of(flags)
    documents, mtp = data.layout != "full", recipe.mtp_num_layers
    per_sequence = recipe.aux_losses().keys() - {"aux_loss"}
    random = "dropout masks are Megatron's own draw; set it to 0"
    problems = [
        (recipe.hidden_dropout, "hidden-dropout", random),
        (recipe.attention_dropout, "attention-dropout", random),
        (
            set(recipe.balancing()) - {"none", *_AUX_LOSSES},
            "moe-router-load-balancing-type",
            f"it models {', '.join(_AUX_LOSSES)} and none",
        ),
        (
            documents and per_sequence,
            "moe-router-load-balancing-type",
            "with padding it models only aux_loss",
        ),
        (
            documents and split_sequence and not recipe.calculate_per_token_loss,
            "context-parallel-size",
            "with padding, each rank's share has its own mean; add calculate-per-token-loss",
        ),
        (
            mtp
            and (model["position-embedding-type"] == "learned_absolute" or model["window-size"]),
            "mtp-num-layers",
            "it models MTP only with rotary positions and no window",
        ),
        (
            mtp and (model["experimental-attention-variant"] or model["hybrid-layer-pattern"]),
            "mtp-num-layers",
            "it does not model MTP after linear attention, or in a hybrid",
        ),
        (
            model["multi-latent-attention"] and model["qk-layernorm"] and not model["q-lora-rank"],
            "qk-layernorm",
            "without q-lora-rank, Megatron norms the queries' input, and transformers does not",
        ),
        (
            model["multi-latent-attention"] and recipe.apply_wd_to_qk_layernorm,
            "apply-wd-to-qk-layernorm",
            "which of MLA's norms it decays depends on their names, and so on the device",
        ),
        (
            model["hybrid-layer-pattern"] and model["norm-epsilon"] != 1e-5,
            "norm-epsilon",
            "Megatron keeps 1e-5 in Mamba's gated norm, and transformers does not",
        ),
        (mtp and data.layout == "packed", "mtp-num-layers", "it models MTP only on unpacked data"),
        (data.dataset != "lossgap", "data.dataset", "it reads only lossgap's own samples"),
        (data.pad_to, "data.pad_to", "it does not model the padding of a packed row"),
    ]
    for present, flag, why in problems:
        if present:
            raise _refusal(flag, why)


def _refusal(flag: str, why: str) -> BadInput:
    return BadInput(f"the transformers reference refuses '{flag}': {why}")
