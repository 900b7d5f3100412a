"""Sums over a piece of a tensor, chosen so that the pieces of any layout add up alike.

Rows and columns each get signs and an odd multiplier from their index in the whole tensor. The
sketch is `sum(row_sign * value * column_sign)` for several draws of the signs, and the digest is
`sum(row_multiplier * bits * column_multiplier)` modulo 2**64.
"""

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from lossgap.traces.schema import SKETCH_SIZE
from lossgap.traces.shards import Shard
from lossgap.worker.hashing import bits_at, stream

if TYPE_CHECKING:
    from lossgap.worker.fused_sums import FusedSums

_MOST_VALUES = 16
# A model with no tensor of this size is done sooner than Triton has started.
FUSED_FROM = 2**18

# For each matrix: the digest and the count of non-finite values; the sketch and the sum of squares.
Sums = tuple[list[list[int]], list[list[float]]]


class Axis:
    def __init__(self, indices: torch.Tensor, which: str) -> None:
        self.length = len(indices)
        self.multipliers = bits_at(indices, stream("fingerprint", which)) | 1

    @functools.cached_property
    def signs(self) -> torch.Tensor:
        places = torch.arange(32, 32 + SKETCH_SIZE, device=self.multipliers.device)
        return (((self.multipliers[:, None] >> places) & 1) * 2 - 1).double()


@functools.cache
def columns_up_to(width: int) -> Axis:
    return Axis(torch.arange(width, device=torch.cuda.current_device()), "columns")


class PlainSums:
    """With torch's own operators, on any device."""

    def __init__(self) -> None:
        self._counts: list[torch.Tensor] = []
        self._totals: list[torch.Tensor] = []

    def add(self, tensor: torch.Tensor, rows: Axis, columns: Axis) -> None:
        # Adding zero turns -0.0 into 0.0, so that equal values have equal bits.
        matrix = (tensor.detach().float() + 0.0).reshape(rows.length, columns.length)
        row_digests = (matrix.view(torch.int32) * columns.multipliers).sum(1)
        counts = [(row_digests * rows.multipliers).sum(), (~matrix.isfinite()).sum()]
        finite = matrix.nan_to_num(0.0, 0.0, 0.0).double()
        sketch = ((finite @ columns.signs) * rows.signs).sum(0)
        self._counts.append(torch.stack(counts))
        self._totals.append(torch.cat([sketch, finite.square().sum().view(1)]))

    def take(self) -> Sums:
        counts, totals, self._counts, self._totals = self._counts, self._totals, [], []
        return (torch.stack(counts).tolist(), torch.stack(totals).tolist()) if counts else ([], [])


class Collector:
    """Keeps the sums on the device until the step is over."""

    def __init__(self) -> None:
        self._shards: list[Shard] = []
        self._small: list[tuple[Shard, torch.Tensor]] = []
        self._plain = PlainSums()
        # From the first large tensor on, it takes them all.
        self._fused: FusedSums | None = None

    def add(
        self,
        name: str,
        tensor: torch.Tensor,
        axes: tuple[Axis, Axis],
        *,
        shape: tuple[int, ...],
        copy: tuple[int, ...] = (),
        part: str = "",
    ) -> None:
        size = tensor.numel()
        if not self._fused and size >= FUSED_FROM and tensor.is_cuda:
            self._fused = _fused_sums(tensor.device)()
        (self._fused or self._plain).add(tensor, *axes)
        self._shards.append(shard := Shard(name, list(copy), part, list(shape), 0, 0.0, 0, []))
        if size <= _MOST_VALUES and tuple(tensor.shape) == shape:
            self._small.append((shard, tensor.detach().float().reshape(-1) + 0.0))

    def take(self) -> list[Shard]:
        shards, small, self._shards, self._small = self._shards, self._small, [], []
        counts, totals = self._plain.take()
        more_counts, more_totals = self._fused.take() if self._fused else ([], [])
        for shard, count, total in zip(
            shards, counts + more_counts, totals + more_totals, strict=True
        ):
            shard.digest, shard.nonfinite = count
            *shard.sketch, shard.squares = total
        for shard, values in small:
            shard.values = values.tolist()
        return shards


@functools.cache
def _fused_sums(device: torch.device) -> "Callable[[], FusedSums | None]":
    """Triton needs a C compiler, which must not decide whether a job can be recorded."""
    try:
        from lossgap.worker.fused_sums import FusedSums

        axis = Axis(torch.arange(2, device=device), "rows")
        FusedSums(device).add(torch.zeros(2, 2, device=device), axis, axis)
    except Exception as error:
        warnings.warn(f"lossgap records more slowly, as Triton fails: {error}", stacklevel=1)
        return lambda: None
    return lambda: FusedSums(device)
