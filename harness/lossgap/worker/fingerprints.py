"""Sums over a piece of a tensor, chosen so that the pieces of any layout add up alike.

Rows and columns each get signs and an odd multiplier from their index in the whole tensor. The
sketch is `sum(row_sign * value * column_sign)` for several draws of the signs, and the digest is
`sum(row_multiplier * bits * column_multiplier)` modulo 2**64.
"""

from dataclasses import dataclass, field

import torch

from lossgap.traces.schema import SKETCH_SIZE
from lossgap.traces.shards import Shard
from lossgap.worker.hashing import bits_at, stream

_MOST_VALUES = 16


class Axis:
    def __init__(self, indices: torch.Tensor, which: str) -> None:
        bits = bits_at(indices, stream("fingerprint", which))
        places = torch.arange(32, 32 + SKETCH_SIZE, device=indices.device)
        self.signs = (((bits[:, None] >> places) & 1) * 2 - 1).double()
        self.multipliers = bits | 1


@dataclass
class Collector:
    """Keeps the sums on the device until the step is over."""

    _shards: list[Shard] = field(default_factory=list)
    _sums: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]] = field(
        default_factory=list
    )

    @torch.no_grad()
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
        rows, columns = axes
        # Adding zero turns -0.0 into 0.0, so that equal values have equal bits.
        matrix = (tensor.float() + 0.0).reshape(len(rows.signs), len(columns.signs))
        row_digests = (matrix.view(torch.int32) * columns.multipliers).sum(1)
        counts = [(row_digests * rows.multipliers).sum(), (~matrix.isfinite()).sum()]
        finite = matrix.nan_to_num(0.0, 0.0, 0.0).double()
        sketch = ((finite @ columns.signs) * rows.signs).sum(0)
        sums = torch.cat([sketch, finite.square().sum().view(1)])
        small = matrix.numel() <= _MOST_VALUES and tuple(tensor.shape) == shape
        self._sums.append((torch.stack(counts), sums, matrix.view(-1) if small else None))
        self._shards.append(Shard(name, list(copy), part, list(shape), 0, 0.0, 0, []))

    def take(self) -> list[Shard]:
        shards, sums = self._shards, self._sums
        self._shards, self._sums = [], []
        if not shards:
            return []
        counts = torch.stack([entry[0] for entry in sums]).tolist()
        floats = torch.stack([entry[1] for entry in sums]).tolist()
        for shard, count, total, entry in zip(shards, counts, floats, sums, strict=True):
            shard.digest, shard.nonfinite = count
            *shard.sketch, shard.squares = total
            shard.values = None if entry[2] is None else entry[2].tolist()
        return shards
