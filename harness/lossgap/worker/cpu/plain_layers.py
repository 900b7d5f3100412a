"""Lets Megatron's plain layers run in the layouts that it offers only with Transformer Engine.

Megatron's own norm and attention still do the arithmetic. Everything around them (the splitting,
the loss scaling, the gradient reductions) is then under test on a CPU; Transformer Engine's
kernels and its ring attention are not. A job that uses none of these layouts is not affected.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.tensor_parallel.mappings import _gather_along_first_dim

from lossgap.patching import Around, lookup
from lossgap.worker.mcore.own_groups import actual_groups

_NORM = (
    "megatron.core.ops.norm.torch_norm:WrappedTorchNorm.__new__",
    "megatron.core.transformer.torch_norm:WrappedTorchNorm.__new__",
)
_ATTENTION = "megatron.core.transformer.dot_product_attention:DotProductAttention"


def advice() -> list[Around]:
    _widen_attention()
    return [
        Around(_NORM, _norm_on_a_split_sequence),
        Around(_NORM, _norm_of_an_fp32_residual),
        Around(f"{_ATTENTION}.forward", _attend_across_ranks),
    ]


def _with(config: Any, **changes: Any) -> Any:
    config = copy.copy(config)
    vars(config).update(changes)
    return config


def _norm_on_a_split_sequence(build: Callable[..., Any], config: Any) -> Any:
    if not config.sequence_parallel:
        return build()
    norm = build(config=_with(config, sequence_parallel=False))
    # The mark by which Megatron knows to sum these gradients, as the fused norms set it.
    for parameter in norm.parameters():
        parameter.sequence_parallel = True
    return norm


def _norm_of_an_fp32_residual(build: Callable[..., Any], config: Any) -> Any:
    norm = build()
    if config.fp32_residual_connection:
        # As Transformer Engine's norms do. The next layer takes only the weights' dtype.
        norm.register_forward_pre_hook(lambda _, inputs: inputs[0].to(norm.weight.dtype))
    return norm


def _widen_attention() -> None:
    """Not an `Around`: latent attention passes two sizes that the constructor does not take."""
    attention = lookup(_ATTENTION)
    build = attention.__init__

    def widened(
        layer: Any, config: Any, *args: Any, k_channels: int = 0, v_channels: int = 0, **kwargs: Any
    ) -> None:
        if config.context_parallel_size > 1:
            config = _with(config, context_parallel_size=1)
        build(layer, config, *args, **kwargs)
        if v_channels:
            layer.hidden_size_per_partition = v_channels * layer.num_attention_heads_per_partition

    attention.__init__ = widened


@actual_groups()
def _attend_across_ranks(attend: Callable[..., Any], query: Any, key: Any, value: Any) -> Any:
    ranks = parallel_state.get_context_parallel_world_size()
    if ranks == 1:
        return attend()
    # Of 2n chunks, rank r holds the r-th from each end.
    chunks = torch.arange(len(query) * ranks).view(2 * ranks, -1)
    places = torch.cat([chunks[:ranks], chunks.flip(0)[:ranks]], dim=1)
    in_order = places.view(-1).argsort()
    inputs = {"query": query, "key": key, "value": value}
    whole = attend(**{name: _Gathered.apply(part)[in_order] for name, part in inputs.items()})
    return whole[places[parallel_state.get_context_parallel_rank()]]


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, part: torch.Tensor) -> Any:
        return _gather_along_first_dim(part, parallel_state.get_context_parallel_group())

    @staticmethod
    @actual_groups()
    def backward(_: Any, gradient: torch.Tensor) -> Any:
        total = gradient.contiguous().clone()
        torch.distributed.all_reduce(total, group=parallel_state.get_context_parallel_group())
        parts = total.chunk(parallel_state.get_context_parallel_world_size())
        return parts[parallel_state.get_context_parallel_rank()]
