"""Fixes for findings in the z-loss and the global aux loss."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.model import Fix
from lossgap.patching import Around

_ROUTER = "megatron.core.transformer.moe.router:TopKRouter"


def weigh_by_real_tokens(apply: Callable[[], Any], router: Any, padding_mask: Any) -> Any:
    import torch
    from megatron.core.transformer.moe import router as module

    if padding_mask is None or router.calculate_per_token_loss:
        return apply()
    local_mean = module.z_loss_func

    def weighed(*args: Any, **kwargs: Any) -> Any:
        here = (~padding_mask).sum()
        everywhere = here.clone()
        torch.distributed.all_reduce(everywhere, group=router.tp_cp_group)
        weight = here * router.tp_cp_group.size() / everywhere.clamp(min=1)
        return local_mean(*args, **kwargs) * weight

    with mock.patch.object(module, "z_loss_func", weighed):
        return apply()


def undo_the_average(
    attach: Callable[..., Any],
    router: Any,
    aux_loss_name: str,
    aux_loss: Any,
    aux_loss_coeff: float,
) -> Any:
    if aux_loss_name != "global_load_balancing_loss":
        return attach()
    replicas = router.tp_dp_cp_group.size() // router.tp_cp_group.size()
    # The log divides the loss by the coefficient, and so stays as it is.
    return attach(aux_loss=aux_loss * replicas, aux_loss_coeff=aux_loss_coeff * replicas)


def count_in_the_first_pass(
    route: Callable[[], Any], router: Any, logits: Any, padding_mask: Any
) -> Any:
    import torch
    from megatron.core.transformer.moe import moe_utils

    repeated = router.is_mtp_layer and router.config.mtp_use_repeated_layer
    if not (repeated and router.training and router.ga_steps is not None):
        return route()
    # The depths are recomputed last to first.
    earlier = vars(router).setdefault("counts_before_each_depth", [])
    counts = {name: getattr(router, name) for name in ("global_tokens_per_expert", "ga_steps")}
    if torch.is_grad_enabled():
        with mock.patch.dict(router._buffers, earlier.pop() if earlier else {}):
            return route()
    earlier.append({name: count.clone() for name, count in counts.items()})
    chosen, _ = moe_utils.compute_routing_scores_for_aux_loss(
        logits.flatten(0, -2),
        router.topk,
        router.score_function,
        padding_mask=None if padding_mask is None else padding_mask.flatten(),
    )
    tokens_per_expert = chosen.sum(dim=0)
    torch.distributed.all_reduce(tokens_per_expert, group=router.tp_dp_cp_group)
    router.global_tokens_per_expert += tokens_per_expert
    router.ga_steps += 1
    return route()


FIXES = [
    Fix(
        name="z-loss-padding-sequence-parallel",
        upstream=UNREPORTED,
        on=[Around(f"{_ROUTER}.apply_z_loss", weigh_by_real_tokens)],
        proposed=True,
    ),
    Fix(
        name="global-aux-loss-data-parallel",
        upstream="NVIDIA/Megatron-LM#3672",
        on=[Around(f"{_ROUTER}.attach_and_log_load_balancing_loss", undo_the_average)],
        proposed=True,
    ),
    Fix(
        name="global-aux-loss-repeated-mtp-recompute",
        upstream=UNREPORTED,
        on=[Around(f"{_ROUTER}.routing", count_in_the_first_pass)],
        proposed=True,
    ),
]
