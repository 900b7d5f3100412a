"""Room for ranks, shared through file locks by every lossgap process of this user."""

import fcntl
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lossgap.errors import BadInput, LossgapError
from lossgap.files import cache_folder
from lossgap.launch import machine
from lossgap.launch.machine import Device

SLOTS_VARIABLE = "LOSSGAP_SLOTS"
# Each rank holds a CUDA context of about 1 GB.
_RANKS_PER_GPU = 16
_POLL_SECONDS = 0.02


class Stopped(LossgapError):
    """The session was closed while this work waited or ran."""


def slot_count(device: Device) -> int:
    if chosen := os.environ.get(SLOTS_VARIABLE):
        if not chosen.isdecimal() or int(chosen) < 1:
            raise BadInput(f"{SLOTS_VARIABLE} must be a positive number of ranks, not '{chosen}'")
        return int(chosen)
    if device == "cpu":
        return machine.cores()
    return min(machine.cores(), _RANKS_PER_GPU * len(machine.gpus()))


def lanes_for(ranks: int, lanes: int, slots: int) -> list[int]:
    """How many slots to take on each lane (a GPU, or the CPU): spread as widely as possible."""
    used = min(ranks, lanes)
    room = max(1, slots // lanes)
    return [min(room, len(range(lane, ranks, used))) for lane in range(used)]


@contextmanager
def reserved(device: Device, ranks: int, stop: threading.Event) -> Iterator[list[str]]:
    """Wait for room, and yield the GPUs (by UUID) that the ranks may use; none on the CPU."""
    lanes = [gpu.uuid for gpu in machine.gpus()] if device == "cuda" else ["cpu"]
    slots = slot_count(device)
    folder = cache_folder(f"slots/{socket.gethostname()}")
    taken: list[str] = []
    with ExitStack() as held:
        # One process collects at a time, or two could each hold half of what they need.
        with ExitStack() as gate:
            _take_one([folder / f"gate-{device}"], gate, stop)
            for count in lanes_for(ranks, len(lanes), slots):
                free = [lane for lane in lanes if lane not in taken]
                for _ in range(count):
                    depths = range(max(1, slots // len(lanes)))
                    files = [folder / f"{lane}.{depth}" for depth in depths for lane in free]
                    free = [_take_one(files, held, stop).stem]
                taken += free
        yield taken if device == "cuda" else []


def _take_one(files: list[Path], held: ExitStack, stop: threading.Event) -> Path:
    while not stop.is_set():
        for path in files:
            descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
            else:
                held.callback(os.close, descriptor)
                return path
        stop.wait(_POLL_SECONDS)
    raise Stopped("stopped")
