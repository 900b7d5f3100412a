"""Megatron sets every weight. lossgap replaces most, which would hide one that it forgot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lossgap.worker.invariants.tally import Tally
from lossgap.worker.mcore.optimizers import is_plain
from lossgap.worker.record.pieces import Placed

_SETTINGS: Any = torch.utils.deterministic


@contextmanager
def marking_new_memory() -> Iterator[None]:
    """In deterministic mode torch can fill it with NaN. Newer Megatrons turn that off."""
    before, _SETTINGS.fill_uninitialized_memory = _SETTINGS.fill_uninitialized_memory, True
    try:
        yield
    finally:
        _SETTINGS.fill_uninitialized_memory = before


@torch.no_grad()
def check_initialised(parameters: list[Placed], tally: Tally) -> None:
    """For weights that were made under `marking_new_memory`."""
    if not torch.are_deterministic_algorithms_enabled():
        return tally.skip("initialised", "only deterministic mode marks memory that was never set")
    plain = [placed for placed in parameters if is_plain(placed.tensor)]
    if len(plain) < len(parameters):
        tally.skip("initialised", "some weights are not held in a plain tensor")
    # For torch FSDP2, Megatron makes some weights on the CPU.
    unset = [placed.tensor.isnan().any().to(torch.cuda.current_device()) for placed in plain]
    # One copy, as each waits for the device.
    for placed, found in zip(plain, torch.stack(unset).tolist() if unset else (), strict=True):
        name = f"param/{placed.pieces[0].name}"
        tally.require("initialised", name, not found, "Megatron allocates it, and never sets it")
