"""Sums over a piece of a tensor, chosen so that the pieces of any layout add up alike.

Rows and columns each get signs and an odd multiplier from their index in the whole tensor. The
sketch is `sum(row_sign * value * column_sign)` for several draws of the signs, and the digest is
`sum(row_multiplier * bits * column_multiplier)` modulo 2**64.
"""

import functools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from lossgap.traces.schema import SKETCH_SIZE
from lossgap.traces.shards import Shard
from lossgap.worker.inputs.hashing import bits_at, stream

if TYPE_CHECKING:
    from lossgap.worker.record.fused_sums import FusedSums

_MOST_VALUES = 16
_MOST_WAITING = 2**17

# For each matrix: the digest and the count of non-finite values; the sketch and the sum of squares.
Sums = tuple[list[list[int]], list[list[float]]]


class Axis:
    """The rows that are `left_out` count as zeros, whatever they hold."""

    def __init__(
        self, indices: torch.Tensor, which: str, left_out: torch.Tensor | None = None
    ) -> None:
        self.length, self.left_out = len(indices), left_out
        self.multipliers = bits_at(indices, stream("fingerprint", which)) | 1
        if left_out is not None:
            self.multipliers.masked_fill_(left_out, 0)

    @functools.cached_property
    def signs(self) -> torch.Tensor:
        places = torch.arange(32, 32 + SKETCH_SIZE, device=self.multipliers.device)
        return (((self.multipliers[:, None] >> places) & 1) * 2 - 1).double()


@functools.cache
def columns_up_to(width: int) -> Axis:
    return Axis(torch.arange(width, device=torch.cuda.current_device()), "columns")


class PlainSums:
    """With torch's own operators, on any device.

    On a small matrix an operator costs more than its arithmetic, so those of one shape go together.
    """

    def __init__(self) -> None:
        self._waiting: dict[torch.Size, list[tuple[int, torch.Tensor, Axis, Axis]]] = {}
        self._elements = self._added = 0
        self._places: list[int] = []
        self._counts: list[torch.Tensor] = []
        self._totals: list[torch.Tensor] = []

    def add(self, tensor: torch.Tensor, rows: Axis, columns: Axis) -> None:
        # Adding zero makes a copy, and turns -0.0 into 0.0, so that equal values have equal bits.
        matrix = (tensor.detach().float() + 0.0).reshape(rows.length, columns.length)
        if rows.left_out is not None:
            matrix = matrix.masked_fill(rows.left_out[:, None], 0)
        self._waiting.setdefault(matrix.shape, []).append((self._added, matrix, rows, columns))
        self._added += 1
        self._elements += matrix.numel()
        if self._elements > _MOST_WAITING:
            self._sum()

    def take(self) -> Sums:
        self._sum()
        order = sorted(range(self._added), key=self._places.__getitem__)
        counts, totals = (torch.cat(sums).tolist() for sums in (self._counts, self._totals))
        self._added, self._places, self._counts, self._totals = 0, [], [], []
        return [counts[at] for at in order], [totals[at] for at in order]

    def _sum(self) -> None:
        for alike in self._waiting.values():
            places, matrices, rows, columns = zip(*alike, strict=True)
            stack = _stacked(matrices)
            digests = stack.view(torch.int32) * _stacked([a.multipliers for a in columns])[:, None]
            digests = digests.sum(2).mul_(_stacked([axis.multipliers for axis in rows])).sum(1)
            finite = stack.nan_to_num(0.0, 0.0, 0.0)
            self._counts.append(torch.stack([digests, (finite != stack).sum((1, 2))], 1))
            finite = finite.double()
            sketch = finite @ _stacked([axis.signs for axis in columns])
            sketch = sketch.mul_(_stacked([axis.signs for axis in rows])).sum(1)
            self._totals.append(torch.cat([sketch, finite.square_().sum((1, 2))[:, None]], 1))
            self._places += places
        self._waiting, self._elements = {}, 0


def _stacked(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack(list(tensors)) if tensors[1:] else tensors[0][None]


class Collector:
    """Keeps the sums on the device until the step is over."""

    def __init__(self) -> None:
        self._shards: list[Shard] = []
        self._small: list[tuple[Shard, torch.Tensor]] = []
        self._sums: PlainSums | FusedSums | None = None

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
        self._sums = self._sums or sums_on(tensor.device)
        self._sums.add(tensor, *axes)
        self._shards.append(shard := Shard(name, list(copy), part, list(shape), 0, 0.0, 0, []))
        if tensor.numel() <= _MOST_VALUES and tuple(tensor.shape) == shape:
            self._small.append((shard, tensor.detach().float().reshape(-1) + 0.0))

    def take(self) -> list[Shard]:
        shards, small, self._shards, self._small = self._shards, self._small, [], []
        if not shards or not self._sums:
            return []
        for shard, count, total in zip(shards, *self._sums.take(), strict=True):
            shard.digest, shard.nonfinite = count
            *shard.sketch, shard.squares = total
        for shard, values in small:
            shard.values = values.tolist()
        return shards


def sums_on(device: torch.device) -> "PlainSums | FusedSums":
    if device.type != "cuda":
        return PlainSums()
    # Triton needs a C compiler, which must not decide whether a job can be recorded.
    try:
        from lossgap.worker.record.fused_sums import FusedSums

        fused, axis = FusedSums(device), Axis(torch.arange(1, device=device), "rows")
        fused.add(torch.zeros(1, device=device), axis, axis)
    except Exception as error:
        warnings.warn(f"lossgap records more slowly, as Triton fails: {error}", stacklevel=1)
        return PlainSums()
    fused.forget()
    return fused
