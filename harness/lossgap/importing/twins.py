"""The plain one-rank twin of a job, and what the job gives up so that the two must agree."""

from typing import Any

from lossgap.importing.drafts import Draft
from lossgap.importing.layouts import CONTEXT, DATA, DEPENDENTS, HYBRID, TENSOR, Layout

_BALANCING = "moe-router-load-balancing-type"
_MUST_NOT_MATTER = """*overlap* ddp-* recompute-* moe-layer-recompute *cuda-graph* *offload*
    use-tp-pp-dp-mapping *ckpt* use-nccl-ub moe-paged-stash*"""
# With any of these, the distributed optimizer is part of the arithmetic.
_NEED_THE_DISTRIBUTED_OPTIMIZER = "use-precision-aware-optimizer fp?-param-gather"


def make_comparable(draft: Draft, layout: Layout) -> None:
    if layout.ranks == 1:
        return
    reason = "each rank draws its own random numbers, so no twin could agree"
    for dropout in ("hidden-dropout", "attention-dropout"):
        draft.set(dropout, 0, reason)
    draft.drop(
        "moe-input-jitter-eps moe-router-force-* data-parallel-random-init", reason, lost=True
    )
    splits_sequences = draft.number(TENSOR) > 1 and "sequence-parallel" in draft.flags
    if splits_sequences or draft.number(CONTEXT) > 1:
        reason = "it counts over one rank's part of a sequence, so no twin could agree"
        draft.drop("moe-expert-capacity-factor moe-pad-expert-input-to-capacity", reason, lost=True)
        if draft.matching(f"{_BALANCING}=*sinkhorn*"):
            draft.set(_BALANCING, ["none"], reason, lost=True)
            # Without Sinkhorn, Megatron wants this of a router that picks one expert.
            draft.set("moe-router-pre-softmax", True, reason, lost=True)


def twin_of(draft: Draft, layout: Layout) -> dict[str, Any]:
    """The flags in which the twin differs; None takes one away."""
    parallel = [f"{kind} {flags}" if kind != DATA else flags for kind, flags in DEPENDENTS.items()]
    varied = draft.matching(" ".join([*parallel, _MUST_NOT_MATTER]))
    plain = draft.matching("*-parallel-size=1")
    twin: dict[str, Any] = {flag: None for flag in varied if flag not in plain}
    if not draft.matching(_NEED_THE_DISTRIBUTED_OPTIMIZER):
        twin |= dict.fromkeys(draft.matching("use-distributed-optimizer"))
    if draft.matching("moe-token-dispatcher-type=flex"):
        twin["moe-token-dispatcher-type"] = "alltoall"
    if draft.matching(f"{HYBRID}=*|*"):
        twin[HYBRID] = draft.flags[HYBRID].replace("|", "")
    if draft.matching(f"{_BALANCING}=*global_aux_loss*") and layout.replicas > 1:
        # This loss counts the tokens of all replicas, so the twin takes them in one microbatch.
        twin["micro-batch-size"] = draft.number("micro-batch-size") * layout.replicas
    if layout.ranks == 1 and not draft.matching("recompute-* *cuda-graph*"):
        # The job is plain already, and a scenario needs two sides.
        twin |= {
            "recompute-granularity": "full",
            "recompute-method": "uniform",
            "recompute-num-layers": 1,
        }
    return twin
