"""Fixes for findings under Megatron-FSDP and torch FSDP2."""

from collections.abc import Callable
from typing import Any

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.model import Fix
from lossgap.patching import Around

_ADAPTER = "megatron.core.distributed.fsdp.mcore_adapter_v2"
_FINALIZE = "megatron.core.distributed.finalize_model_grads"
_MTP = "megatron.core.transformer.multi_token_prediction:MultiTokenPredictionBlock"
_OPTIMIZER = "megatron.core.optimizer.optimizer:MegatronOptimizer"
_WRAPPER = "megatron.core.distributed.data_parallel_base:_BaseDataParallel"


def mark_the_repeated_layer_as_shared(build: Callable[[], None], block: Any) -> None:
    build()
    if block.config.mtp_use_repeated_layer:
        for parameter in block.parameters():
            # Megatron-FSDP then takes its gradient once, at the end of the backward pass.
            parameter._is_shared = True


def unfuse_the_repeated_layer(build: Callable[[], None], block: Any) -> None:
    build()
    if block.config.mtp_use_repeated_layer:
        for module in block.modules():
            # Transformer Engine's name and Megatron's. Autograd then adds up the depths.
            for name in ("fuse_wgrad_accumulation", "gradient_accumulation_fusion"):
                if getattr(module, name, False):
                    setattr(module, name, False)


def know_decoupled_gradients(attribute: Callable[[], str], param: Any) -> str:
    found = attribute()
    return "decoupled_grad" if found == "grad" and hasattr(param, "decoupled_grad") else found


def count_each_weight_once(count: Callable[..., float], parameters: list[Any]) -> float:
    from megatron.core.tensor_parallel import param_is_not_tensor_parallel_duplicate

    return count(parameters=[*filter(param_is_not_tensor_parallel_duplicate, parameters)])


def add_the_other_experts(
    choose: Callable[..., list[Any]], optimizer: Any, params: list[Any]
) -> list[Any]:
    import torch
    from megatron.core import parallel_state

    config = optimizer.ddp_config
    if not config.use_megatron_fsdp or config.data_parallel_sharding_strategy != "no_shard":
        return choose()
    own = choose(params=[each for each in params if not getattr(each, "allreduce", True)])
    norm = torch.cat([each.flatten() for each in own]).norm().view(1)
    group = parallel_state.get_expert_model_parallel_group()
    norms = [torch.empty_like(norm) for _ in range(group.size())]
    torch.distributed.all_gather(norms, norm, group)
    del norms[group.rank()]
    return choose() + norms


def divide_by_the_expert_tensor_size(
    scales: Callable[[], tuple[float, float]], config: Any
) -> tuple[float, float]:
    dense, expert = scales()
    # An expert sees the tokens of these ranks too. A per-token loss wants the plain sum.
    ranks = 1 if config.calculate_per_token_loss else config.expert_tensor_parallel_size
    return dense, expert / ranks


def scale_the_shards(scale: Callable[[], None], wrapper: Any, scaling_factor: Any) -> None:
    from megatron.core.distributed import TorchFullyShardedDataParallel

    scale()
    if isinstance(wrapper, TorchFullyShardedDataParallel):
        for gradient in (each.grad for each in wrapper.parameters() if each.grad is not None):
            # torch has averaged the ranks' gradients, where Megatron expects their sum.
            gradient.to_local().mul_(scaling_factor * gradient.device_mesh.size())


def leave_the_cache_stale(refresh: Callable[[], None], mixer: Any) -> None:
    from torch.distributed.tensor import DTensor

    # Only decoding reads it, and refreshes a stale one.
    if not isinstance(mixer.A_log, DTensor):
        refresh()


FIXES = [
    Fix(
        name="mamba-fsdp-evaluation",
        upstream=UNREPORTED,
        on=[
            Around("megatron.core.ssm.mamba_mixer:MambaMixer.refresh_cache", leave_the_cache_stale)
        ],
        proposed=True,
    ),
    Fix(
        name="fsdp-unsharded-expert-norm",
        upstream=UNREPORTED,
        on=[Around(f"{_OPTIMIZER}._filter_grads_for_norm", add_the_other_experts)],
        proposed=True,
    ),
    Fix(
        name="fsdp-v2-expert-tensor",
        upstream=UNREPORTED,
        on=[Around(f"{_ADAPTER}:_get_grad_scales", divide_by_the_expert_tensor_size)],
        proposed=True,
    ),
    Fix(
        name="fsdp-precision-aware-sequence-parallel",
        upstream=UNREPORTED,
        on=[Around(f"{_FINALIZE}:_get_main_grad_attr", know_decoupled_gradients)],
        proposed=True,
    ),
    Fix(
        name="fsdp-zero-count",
        upstream=UNREPORTED,
        on=[Around("megatron.core.optimizer.clip_grads:count_zeros_fp32", count_each_weight_once)],
        proposed=True,
    ),
    Fix(
        name="repeated-mtp-fsdp-fused-wgrad",
        upstream=UNREPORTED,
        on=[Around(f"{_MTP}.__init__", unfuse_the_repeated_layer)],
        proposed=True,
    ),
    Fix(
        name="repeated-mtp-fsdp-recompute",
        upstream=UNREPORTED,
        on=[Around(f"{_MTP}.__init__", mark_the_repeated_layer_as_shared)],
        proposed=True,
    ),
    Fix(
        name="torch-fsdp2-per-token-loss",
        upstream=UNREPORTED,
        on=[Around(f"{_WRAPPER}.scale_gradients", scale_the_shards)],
        proposed=True,
    ),
]
