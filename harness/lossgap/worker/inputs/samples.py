"""Samples of real text, one token a byte. Sample `i` depends only on the text and the seed."""

import functools
import gzip
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import torch

from lossgap.errors import BadInput
from lossgap.jobs.indexed import read_tokens
from lossgap.jobs.schema import Data
from lossgap.worker.inputs.hashing import stream

# The end of the text is kept for validation.
_HELD_OUT = 0.1

# From a document, its prompt's length and the row's, to the masks that the trainer itself makes.
Masks = Callable[[list[int], int, int], dict[str, torch.Tensor]]


class Samples(torch.utils.data.Dataset):
    def __init__(
        self,
        data: Data,
        *,
        seed: int,
        length: int,
        count: int,
        held_out: bool = False,
        masks: Masks | None = None,
        served: Callable[[int, torch.Tensor], None] = lambda index, tokens: None,
    ) -> None:
        self._text = text_of(data.text, held_out=held_out)
        if len(self._text) <= length + 1:
            size = len(_text(data.text))
            raise BadInput(f"{data.text}: {size} bytes are too few for samples of {length}")
        self._data, self._seed, self._length, self._count = data, seed, length, count
        self._served, self._masks = served, masks

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, Any]:
        start = stream("start", self._seed, index) % (len(self._text) - self._length)
        window = self._text[start : start + self._length + 1].long()
        positions = torch.arange(self._length)
        valid_length = self._valid_length(index)
        padding = positions >= valid_length
        self._served(index, window[:-1].masked_fill(padding, -1))
        sample = {
            "tokens": window[:-1].masked_fill(padding, self._data.filler),
            "labels": window[1:].masked_fill(padding, self._data.filler),
            "loss_mask": (~padding & (positions >= self._data.prompt)).float(),
            "position_ids": positions,
            "token_numbers": (index * self._length + positions).masked_fill(padding, -1),
        }
        if self._masks:
            document = window[: valid_length + 1].tolist()
            return sample | self._masks(document, self._data.prompt, self._length)
        return sample if self._data.layout == "full" else sample | {"padding_mask": padding}

    def _valid_length(self, index: int) -> int:
        if self._data.layout == "full":
            return self._length
        shortest = max(1, self._length // 4)
        return shortest + stream("length", self._seed, index) % (self._length - shortest + 1)


def text_of(path: str | None, *, held_out: bool) -> torch.Tensor:
    text = _text(path)
    split = int(len(text) * (1 - _HELD_OUT))
    return text[split:] if held_out else text[:split]


@functools.cache
def _text(path: str | None) -> torch.Tensor:
    if path and path.endswith(".idx"):
        return torch.from_numpy(read_tokens(Path(path)))
    source = Path(path) if path else resources.files("lossgap.worker.inputs") / "opticks.txt.gz"
    raw = source.read_bytes()
    if source.name.endswith(".gz"):
        raw = gzip.decompress(raw)
    if not raw:
        raise BadInput(f"{path}: the text is empty")
    return torch.frombuffer(bytearray(raw), dtype=torch.uint8)
