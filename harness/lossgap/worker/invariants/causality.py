"""No token sees the future or another document: change those, and its output must stay.

Each layer is called alone, on an input that it had in training. So a rounding difference in one
layer cannot send a token to another expert in the next, and no pipeline schedule is needed.
"""

from dataclasses import dataclass
from typing import Any

import torch
from megatron.core import parallel_state

from lossgap.worker.invariants.tally import Tally
from lossgap.worker.mcore.own_groups import actual_groups

# An expert's matrix product may round in another way when it has more rows.
_ALLOWED = {torch.float32: 1e-5, torch.float16: 2.0**-10, torch.bfloat16: 2.0**-7}
# With these, tokens compete for the experts or draw their routes at random, by design.
_ROUTED_TOGETHER = (
    "moe_expert_capacity_factor",
    "moe_expert_rank_capacity_factor",
    "moe_input_jitter_eps",
    "moe_router_force_load_balancing",
    "moe_router_force_biased",
)
_HIDDEN = "hidden_states"
_NONE_KEPT = -1.0


@dataclass(frozen=True)
class Call:
    """A module's arguments, and the place in the data of each row of `hidden`; -1 for padding."""

    module: Any
    hidden: torch.Tensor
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    token_numbers: torch.Tensor

    @classmethod
    @actual_groups()
    def of(cls, module: Any, args: Any, kwargs: Any, token_numbers: torch.Tensor) -> "Call | None":
        """`token_numbers` is [batch, sequence], before sequence parallelism splits it."""
        hidden = args[0] if args else kwargs.get(_HIDDEN)
        if not torch.is_tensor(hidden):
            return None
        rows, numbers = hidden.shape[:-1].numel(), token_numbers.t().reshape(-1)
        if rows < len(numbers):
            numbers = numbers.view(-1, rows)[parallel_state.get_tensor_model_parallel_rank()]
        return cls(module, hidden.detach().clone(), args, kwargs, numbers.view(hidden.shape[:-1]))

    def output(self, hidden: torch.Tensor) -> torch.Tensor:
        if self.args:
            result = self.module(hidden, *self.args[1:], **self.kwargs)
        else:
            result = self.module(**self.kwargs | {_HIDDEN: hidden})
        output: torch.Tensor = result[0] if isinstance(result, tuple) else result
        return output.float()


def probed_part(layer: Any) -> Any:
    """The layer, or its attention alone where routing may rightly depend on other tokens."""
    config = layer.config
    together = any(getattr(config, name, None) for name in _ROUTED_TOGETHER)
    together |= "sinkhorn" in config.moe_router_load_balancing_type
    if not (together and hasattr(getattr(layer, "mlp", None), "router")):
        return layer
    attention = layer.self_attention
    return attention if any(True for _ in attention.parameters()) else None


@torch.no_grad()
def check_causality(path: str, call: Call, length: int, tally: Tally) -> None:
    """Every rank of a stage makes the same calls, whatever it holds, as they communicate."""
    call.module.eval()
    numbers, hidden = call.token_numbers, call.hidden
    expected = call.output(hidden.clone())
    sizes = expected.norm(dim=-1).clamp_min(1e-30)
    other = hidden.flip(-1) * -2
    allowed = _ALLOWED[call.module.config.params_dtype]
    # An early cut makes one leaked token weigh much; a late one reaches across kernels' tiles.
    cuts = ((2, 0), (2, 1), (5 * length // 8 + 1, 0), (3 * length // 8 + 1, 1))
    worst = []
    for cut, parity in cuts:
        kept = (numbers >= 0) & (numbers % length < cut) & (numbers // length % 2 == parity)
        found = call.output(torch.where(kept[..., None], hidden, other))
        kept &= expected.isfinite().all(-1)
        errors = ((found - expected).norm(dim=-1) / sizes).masked_fill(~kept, _NONE_KEPT)
        error, at = errors.reshape(-1).max(0, keepdim=True)
        worst.append(torch.cat([error, numbers.reshape(-1)[at] % length]))
    # One copy, as each waits for the device.
    for (cut, _), (error, position) in zip(cuts, torch.stack(worst).tolist(), strict=True):
        if error != _NONE_KEPT:
            note = (
                f"the output at position {position:.0f} changed with the positions from {cut} on, "
                "the padding and the neighbouring documents"
            )
            tally.measured("causality", f"activation/{path}", error, allowed, note)
