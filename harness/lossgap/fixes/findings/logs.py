"""Fixes for findings in what Megatron logs."""

from collections.abc import Callable
from typing import Any

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.model import Fix
from lossgap.patching import Around

_TRACKER = "megatron.core.transformer.moe.moe_logging:MoEMetricsTracker"


def reduce_within_stages_first(
    sync: Callable[[], None], tracker: Any, metric_names: list[str]
) -> None:
    from torch.distributed import ReduceOp, all_reduce

    for entry in filter(None, map(tracker.metrics.get, metric_names)):
        for group, op in ((entry.reduce_group, ReduceOp.SUM), (entry.avg_group, ReduceOp.AVG)):
            if group is not None:
                all_reduce(entry.values, op, group)
        # The routers name them again in the next step.
        entry.reduce_group = entry.avg_group = None
    sync()


def gather_before_the_norm(norm: Callable[[], Any], model: Any) -> Any:
    for chunk in model if isinstance(model, list) else [model]:
        if chunk.ddp_config.overlap_param_gather:
            chunk.start_param_sync(force_sync=True)
    return norm()


FIXES = [
    Fix(
        name="aux-loss-log-empty-stage",
        upstream=UNREPORTED,
        on=[Around(f"{_TRACKER}._sync_metrics", reduce_within_stages_first)],
        proposed=True,
    ),
    Fix(
        name="logged-norm-overlapped-gather",
        upstream="like NVIDIA/Megatron-LM#7131",
        on=[Around("megatron.training.training:calc_params_l2_norm", gather_before_the_norm)],
        proposed=True,
    ),
]
