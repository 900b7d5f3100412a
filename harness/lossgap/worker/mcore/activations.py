"""Fingerprints of each layer's output and each router's choices, keyed by sample and position."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.transformer.moe.router import Router

from lossgap.worker.mcore.layout import global_modules
from lossgap.worker.mcore.own_groups import actual_groups
from lossgap.worker.record.fingerprints import Axis, Collector, columns_up_to


def can_watch(config: Any) -> bool:
    """Under graphs a hook runs only at capture, and overlapped experts call a layer's parts."""
    graphed = getattr(config, "cuda_graph_impl", "none") != "none"
    return not graphed and not getattr(config, "overlap_moe_expert_parallel_comm", False)


class Activations:
    """Hooks that do nothing outside `watching`, so recomputation is not counted again."""

    def __init__(self, chunks: list[Any], collector: Collector) -> None:
        self._collector = collector
        self._tokens: torch.Tensor | None = None
        # The layers of a microbatch share these.
        self._rows: dict[int, tuple[Axis, int]] = {}
        self._calls = 0
        for chunk in chunks:
            for path, module in global_modules(chunk):
                if re.fullmatch(r"decoder\.layers\.\d+", path):
                    module.register_forward_hook(functools.partial(self._layer_ran, path))
                elif isinstance(module, Router) and path.startswith("decoder."):
                    module.register_forward_hook(functools.partial(self._router_ran, path))

    @contextmanager
    def watching(self, token_numbers: torch.Tensor) -> Iterator[None]:
        """`token_numbers` is [batch, sequence]: each token's place in the data, -1 for padding."""
        self._tokens = token_numbers.t()
        try:
            yield
        finally:
            self._tokens, self._rows = None, {}

    def _layer_ran(self, path: str, _module: Any, _inputs: Any, output: Any) -> None:
        self._add(f"activation/{path}", output[0] if isinstance(output, tuple) else output)

    def _router_ran(self, path: str, _module: Any, _inputs: Any, output: Any) -> None:
        self._add(f"routing/{path}", output[1])

    def _add(self, name: str, per_token: torch.Tensor) -> None:
        if self._tokens is None:
            return
        width = per_token.shape[-1]
        matrix = per_token.detach().reshape(-1, width)
        height = matrix.shape[0]
        if height not in self._rows:
            self._rows[height] = _rows_of(self._tokens.reshape(-1), height)
        rows, copy = self._rows[height]
        self._calls += 1
        self._collector.add(
            name,
            matrix,
            (rows, columns_up_to(width)),
            shape=(width,),
            copy=(copy,),
            part=f"{torch.distributed.get_rank()}.{self._calls}",
        )


@actual_groups()
def _rows_of(tokens: torch.Tensor, height: int) -> tuple[Axis, int]:
    """This rank's rows, and which copy of them it holds."""
    copy = parallel_state.get_tensor_model_parallel_rank()
    if height < len(tokens):
        # Sequence parallelism: the tensor-parallel ranks hold parts, not copies.
        tokens, copy = tokens.view(-1, height)[copy], 0
    return Axis(tokens, "rows", left_out=tokens < 0), copy
