"""Where a rank's tensor lies in the whole model's."""

from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Piece:
    """A box of a whole tensor, and the view of the local tensor that holds it."""

    name: str
    shape: tuple[int, ...]
    offset: tuple[int, ...]
    copy: tuple[int, ...]
    size: tuple[int, ...]
    stride: tuple[int, ...]
    start: int

    def within(self, local: torch.Tensor) -> torch.Tensor:
        return local.as_strided(self.size, self.stride, local.storage_offset() + self.start)

    def rows_and_columns(self, device: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """The piece's indices in the whole tensor, taken as a matrix over its last axis."""
        box = (1,) * (len(self.shape) - len(self.size)) + self.size
        axes = [torch.arange(at, at + n) for at, n in zip(self.offset, box, strict=True)]
        rows = torch.zeros(1, dtype=torch.int64)
        for length, axis in zip(self.shape[:-1], axes[:-1], strict=True):
            rows = (rows[:, None] * length + axis).reshape(-1)
        columns = axes[-1] if axes else torch.zeros(1, dtype=torch.int64)
        return rows.to(device, non_blocking=True), columns.to(device, non_blocking=True)


@dataclass(frozen=True)
class Placed:
    """A parameter or a buffer. Buffers get replaced, so each is looked up when needed."""

    module: Any
    attribute: str
    pieces: list[Piece]

    @property
    def tensor(self) -> Any:
        return getattr(self.module, self.attribute)
