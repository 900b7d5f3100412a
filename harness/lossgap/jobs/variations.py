"""What must not change a job's result, and the features with which it may.

The hunt and `lossgap import` both make their references from these two tables.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from lossgap.jobs.schema import Flags

# Each kind of variation, with the flags that select or tune it.
VARIATIONS = {
    "tensor": """tensor-model-parallel-size sequence-parallel tensor-parallel-num-*
        distribute-saved-activations""",
    "pipeline": """pipeline-model-parallel-* num-virtual-stages-per-pipeline-rank
        num-layers-per-virtual-pipeline-stage decoder-*-pipeline-num-layers
        account-for-*-in-pipeline-split *p2p* microbatch-group-size-* mtp-standalone
        overlap-param-gather-with-optimizer-step no-align-param-gather""",
    "data": "*num-distributed-optimizer-instances",
    "context": "context-parallel-size hierarchical-context-parallel-sizes cp-comm-type",
    "expert": """expert-model-parallel-size overlap-moe-expert-parallel-comm delay-wgrad-compute
        moe-flex-* moe-enable-deepep moe-deepep-* moe-hybridep-*""",
    "expert-tensor": "expert-tensor-parallel-*",
    "rank-order": "use-tp-pp-dp-mapping",
    "distributed-optimizer": "use-distributed-optimizer",
    "fsdp": "use-megatron-fsdp use-torch-fsdp2 *fsdp-* *sharding-strategy",
    "communication": "*overlap* ddp-* use-nccl-ub",
    "recompute": "recompute-* moe-layer-recompute",
    "offloading": "*offload* moe-paged-stash*",
    "cuda-graphs": "*cuda-graph*",
    "checkpoint": "*ckpt*",
    "microbatch": "micro-batch-size",
    "loss-weighting": "calculate-per-token-loss",
    "activation-fusion": "no-bias-*-fusion",
    "initialization": "no-initialization",
}
PARALLELISM = ("tensor", "pipeline", "data", "context", "expert", "expert-tensor")

_BALANCING = "moe-router-load-balancing-type"
# Stands among the flags for the job's `data.layout`.
DATA_LAYOUT = "data.layout"


def matching(flags: Mapping[str, Any], patterns: str) -> list[str]:
    """`patterns` are names and globs, separated by blanks. `name=value` matches one value."""
    return [
        flag
        for flag, value in flags.items()
        if any(
            fnmatchcase(f"{flag}={value}" if "=" in pattern else flag, pattern)
            for pattern in patterns.split()
        )
    ]


def kinds_of(flags: Mapping[str, Any]) -> set[str]:
    return {kind for kind, patterns in VARIATIONS.items() if matching(flags, patterns)}


@dataclass(frozen=True, kw_only=True)
class Sensitivity:
    """A feature whose result rightly depends on some kinds of variation.

    Either the reference keeps those variations, or the job does without the feature: `off` holds
    the flags that remove it.
    """

    present: Callable[[Flags], object]
    kinds: tuple[str, ...]
    reason: str
    off: Flags = field(default_factory=dict)


def balances_by(flags: Flags, *types: str) -> bool:
    chosen = flags.get(_BALANCING) or "aux_loss"
    return any(name in types for name in (chosen if isinstance(chosen, list) else [chosen]))


def _aux_loss(flags: Flags, *types: str) -> bool:
    return bool(flags.get("moe-aux-loss-coeff")) and balances_by(flags, *types)


def _documents(flags: Flags) -> bool:
    return flags.get(DATA_LAYOUT, "full") != "full"


_RANDOM = (*PARALLELISM, "microbatch", "initialization", "cuda-graphs")
_TOKENS_ROUTED_TOGETHER = ("tensor", "context", "microbatch")

SENSITIVITIES = (
    Sensitivity(
        # Megatron's default for both is 0.1.
        present=lambda f: f.get("hidden-dropout") != 0 or f.get("attention-dropout") != 0,
        kinds=_RANDOM,
        reason="each rank draws its own dropout masks, in the shape of its shard",
        off={"hidden-dropout": 0, "attention-dropout": 0},
    ),
    Sensitivity(
        present=lambda f: (
            f.get("moe-input-jitter-eps")
            or f.get("moe-router-force-load-balancing")
            or f.get("moe-router-force-biased")
        ),
        kinds=_RANDOM,
        reason="each rank draws its own noise for the router",
        off=dict.fromkeys(
            ("moe-input-jitter-eps", "moe-router-force-load-balancing", "moe-router-force-biased")
        ),
    ),
    Sensitivity(
        present=lambda f: f.get("data-parallel-random-init"),
        kinds=PARALLELISM,
        reason="each data-parallel rank has its own seed",
        off={"data-parallel-random-init": None},
    ),
    Sensitivity(
        present=lambda f: (
            not any(map(f.get, ("swiglu", "squared-relu", "quick-geglu", "disable-bias-linear")))
        ),
        kinds=("activation-fusion",),
        reason="the fused GELU is the tanh approximation, and the unfused one is exact",
    ),
    Sensitivity(
        present=lambda f: f.get("moe-expert-capacity-factor"),
        kinds=_TOKENS_ROUTED_TOGETHER,
        reason="an expert's capacity is counted over the tokens that one rank routes at a time",
        off={"moe-expert-capacity-factor": None, "moe-pad-expert-input-to-capacity": None},
    ),
    Sensitivity(
        present=lambda f: balances_by(f, "sinkhorn"),
        kinds=_TOKENS_ROUTED_TOGETHER,
        reason="Sinkhorn balances over the tokens that one rank routes at a time",
        # Without Sinkhorn, Megatron wants the second flag of a router that picks one expert.
        off={_BALANCING: ["none"], "moe-router-pre-softmax": True},
    ),
    Sensitivity(
        present=lambda f: _aux_loss(f, "aux_loss"),
        kinds=("microbatch",),
        reason="the aux loss is a product of two means over the microbatch",
    ),
    Sensitivity(
        present=lambda f: _aux_loss(f, "global_aux_loss"),
        kinds=("microbatch", "data", "expert", "expert-tensor"),
        reason="the global aux loss counts the microbatches so far, on all data-parallel ranks",
    ),
    Sensitivity(
        present=_documents,
        kinds=("loss-weighting",),
        reason="with unequal documents, a mean over tokens is not a mean of microbatch means",
    ),
    Sensitivity(
        present=lambda f: _documents(f) and not f.get("calculate-per-token-loss"),
        kinds=("microbatch", "context"),
        reason="each rank's microbatch weighs the same, however many tokens it has",
    ),
    Sensitivity(
        present=lambda f: (
            _documents(f)
            and (
                f.get("mtp-num-layers")
                or f.get("moe-z-loss-coeff")
                or _aux_loss(f, "aux_loss", "seq_aux_loss", "global_aux_loss")
            )
        ),
        kinds=("microbatch",),
        reason="MTP, aux and z-losses are normalised within each microbatch",
    ),
)
