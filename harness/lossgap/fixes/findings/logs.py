"""Fixes for findings in what Megatron logs."""

from collections.abc import Callable
from typing import Any

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.model import Fix
from lossgap.patching import Around

_TRACKER = "megatron.core.transformer.moe.moe_logging:MoEMetricsTracker"
_NORM = "megatron.training.training:calc_params_l2_norm"
_SHARDED_NORM = "megatron.training.utils.common_utils:calc_dtensor_params_l2_norm"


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


def sum_over_the_shards(norm: Callable[..., Any]) -> Any:
    import torch
    from megatron.core import parallel_state
    from megatron.training import get_args

    if not get_args().use_torch_fsdp2:
        return norm()
    squared = norm(return_squared_tensor=True)
    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    torch.distributed.all_reduce(squared, group=group)
    return squared.item() ** 0.5


def sum_over_the_experts(norm: Callable[..., Any], params: Any, return_squared_tensor: bool) -> Any:
    import torch
    from megatron.core import parallel_state

    shared = [each for each in params if getattr(each, "allreduce", True)]
    experts = [each for each in params if not getattr(each, "allreduce", True)]
    squared = norm(params=experts, return_squared_tensor=True)
    torch.distributed.all_reduce(squared, group=parallel_state.get_expert_model_parallel_group())
    squared += norm(params=shared, return_squared_tensor=True)
    return squared if return_squared_tensor else squared.item() ** 0.5


FIXES = [
    Fix(
        name="logged-norm-torch-fsdp2",
        upstream=UNREPORTED,
        on=[Around(_NORM, sum_over_the_shards)],
        proposed=True,
    ),
    Fix(
        name="logged-norm-fsdp-experts",
        upstream=UNREPORTED,
        on=[Around(_SHARDED_NORM, sum_over_the_experts)],
        proposed=True,
    ),
    Fix(
        name="aux-loss-log-empty-stage",
        upstream=UNREPORTED,
        on=[Around(f"{_TRACKER}._sync_metrics", reduce_within_stages_first)],
        proposed=True,
    ),
    Fix(
        name="logged-norm-overlapped-gather",
        upstream="like NVIDIA/Megatron-LM#7131",
        on=[Around(_NORM, gather_before_the_norm)],
        proposed=True,
    ),
]
