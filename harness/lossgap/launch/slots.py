"""Room for ranks, shared through file locks by every lossgap process of this user."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lossgap.errors import BadInput, CannotRun, LossgapError
from lossgap.files import cache_folder
from lossgap.launch import machine
from lossgap.launch.machine import Device

SLOTS_VARIABLE = "LOSSGAP_SLOTS"
# A rank holds about 1.4 GB of an H100's memory, and may be beside one that waits for a task.
_MIB_PER_RANK = 3000
# More only wait for their time slices.
_RANKS_PER_GPU = 16
# A quarter of a short job's time goes on waiting for its peers, its start and its end.
_SPARE_ON_A_CPU = 2
_POLL_SECONDS = 0.02
_STOP_SECONDS = 0.5
_TURNS = {device: threading.Lock() for device in machine.DEVICES}


class Stopped(LossgapError):
    """The session was closed while this work waited or ran."""


def slot_count(device: Device) -> int:
    chosen = os.environ.get(SLOTS_VARIABLE)
    if chosen and (not chosen.isdecimal() or int(chosen) < 1):
        raise BadInput(f"{SLOTS_VARIABLE} must be a positive number of ranks, not '{chosen}'")
    wanted = int(chosen or machine.cores() + _SPARE_ON_A_CPU * (device == "cpu"))
    if _exclusive(device):
        return min(wanted, len(machine.gpus()))
    if device == "cpu" or chosen:
        return wanted
    fit = [max(1, gpu.memory // _MIB_PER_RANK) for gpu in machine.gpus() if gpu.memory]
    return min(wanted, min([*fit, _RANKS_PER_GPU]) * len(machine.gpus()))


def _exclusive(device: Device) -> bool:
    return device == "cuda" and any(gpu.mode == "Exclusive_Process" for gpu in machine.gpus())


def slots_per_device(ranks: int, devices: int, slots: int) -> list[int]:
    """How many slots to take on each device (a GPU, or the CPU): spread as widely as possible."""
    used = min(ranks, devices)
    room = max(1, slots // devices)
    return [min(room, len(range(index, ranks, used))) for index in range(used)]


@contextmanager
def reserved(device: Device, ranks: int, stop: threading.Event) -> Iterator[list[str]]:
    """Wait for room, and yield the GPUs (by UUID) that the ranks may use; none on the CPU."""
    devices = [gpu.uuid for gpu in machine.gpus()] if device == "cuda" else ["cpu"]
    slots = slot_count(device)
    if _exclusive(device) and ranks > len(devices):
        raise CannotRun(
            f"needs {ranks} GPUs, not {len(devices)}: Exclusive_Process mode lets no ranks share"
        )
    folder = cache_folder(f"slots/{socket.gethostname()}")
    taken: list[str] = []
    with ExitStack() as held:
        # One process collects at a time, or two could each hold half of what they need.
        with ExitStack() as gate:
            _wait_for_turn(device, gate, stop)
            _take_one(folder, [f"gate-{device}"], gate, stop)
            # Every device has room for one, which is too much where there are fewer slots.
            for _ in range(min(ranks, slots) if slots < len(devices) else 0):
                _take_one(folder, [f"{device}.{slot}" for slot in range(slots)], held, stop)
            for count in slots_per_device(ranks, len(devices), slots):
                free = [name for name in devices if name not in taken]
                for _ in range(count):
                    depths = range(max(1, slots // len(devices)))
                    names = [f"{name}.{depth}" for depth in depths for name in free]
                    free = [_take_one(folder, names, held, stop).rpartition(".")[0]]
                taken += free
        yield taken if device == "cuda" else []


def _wait_for_turn(device: Device, held: ExitStack, stop: threading.Event) -> None:
    """File locks are polled. Dozens of threads doing that would take a core from the ranks."""
    while not _TURNS[device].acquire(timeout=_STOP_SECONDS):
        if stop.is_set():
            raise Stopped("stopped")
    held.callback(_TURNS[device].release)


def _take_one(folder: Path, names: list[str], held: ExitStack, stop: threading.Event) -> str:
    # Older drivers put slashes in the name of a MIG instance.
    locks = {name: FileLock(folder / name.replace("/", "-")) for name in names}
    while not stop.is_set():
        for name, lock in locks.items():
            with suppress(Timeout):
                held.enter_context(lock.acquire(timeout=0))
                return name
        stop.wait(_POLL_SECONDS)
    raise Stopped("stopped")
