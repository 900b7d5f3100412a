"""Fixes for findings in the experts' capacity."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.model import Defect, Fix
from lossgap.patching import Around

_MOE = "megatron.core.transformer.moe"


def limit_to_the_tokens(preprocess: Callable[[], Any], routing_map: Any) -> Any:
    from megatron.core.transformer.moe import token_dispatcher

    capacity = token_dispatcher.get_capacity

    def limited(**sizes: Any) -> Any:
        return min(capacity(**sizes), len(routing_map))

    with mock.patch.object(token_dispatcher, "get_capacity", limited):
        return preprocess()


def keeps_the_earliest() -> bool:
    import torch
    from megatron.core.transformer.moe.moe_utils import apply_router_token_dropping

    for tokens in (8, 64, 4096):
        # Every token asks for the first of two experts, which has room for half of them.
        asked = torch.tensor([[True, False]] * tokens, device=torch.cuda.current_device())
        _, routes = apply_router_token_dropping(asked.float(), asked, 1, 1.0, "position")
        kept = routes[:, 0].nonzero().flatten().tolist()
        if kept != list(range(tokens // 2)):
            raise Defect(f"of {tokens} tokens, the 'position' policy kept {kept[:8]}")
    return True


def rank_by_position(
    drop: Callable[..., Any], routing_probs: Any, routing_map: Any, drop_policy: str
) -> Any:
    import torch

    if drop_policy != "position":
        return drop()
    tokens = len(routing_map)
    earliness = torch.arange(tokens, 0, -1, device=routing_map.device)[:, None]
    _, kept = drop(routing_probs=routing_map * tokens + earliness, drop_policy="probs")
    return routing_probs * kept, kept


FIXES = [
    Fix(
        name="dispatch-spare-capacity",
        upstream=UNREPORTED,
        on=[
            Around(
                f"{_MOE}.token_dispatcher:MoEAlltoAllTokenDispatcher.preprocess",
                limit_to_the_tokens,
            )
        ],
        proposed=True,
    ),
    Fix(
        name="router-position-policy",
        upstream=UNREPORTED,
        # No job has a reference that says which tokens to drop.
        probe=keeps_the_earliest,
        on=[Around(f"{_MOE}.moe_utils:apply_router_token_dropping", rank_by_position)],
        proposed=True,
    ),
]
