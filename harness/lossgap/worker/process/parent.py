"""The warm parent: imports the target once, then forks the ranks of each task."""

import gc
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from lossgap.errors import LossgapError
from lossgap.launch import machine, protocol
from lossgap.patching import lookup
from lossgap.worker.process import rank as rank_main
from lossgap.worker.process.gangs import Gang, next_task
from lossgap.worker.process.lifetime import end_with_parent
from lossgap.worker.process.preloading import preload
from lossgap.worker.process.sources import note_files

_POLL_SECONDS = 0.02
_IDLE_SECONDS = 1.0
# Ranks that wait for a task. Each holds a few hundred megabytes, and on a GPU a CUDA context.
_MOST_RESTING = max(16, machine.cores() * 3 // 2)


class Parent:
    def __init__(self) -> None:
        # The target prints as it likes, so events get a descriptor of their own.
        self._events = os.dup(1)
        os.dup2(2, 1)
        # The one that was given a task last stands last.
        self._gangs: list[Gang] = []
        self._warm = False
        self._rank_main: Callable[[Path, Callable[[], Path] | None], NoReturn]
        self._rank_main = rank_main.main

    def serve(self, device: str, warm: bool, stop_at: str | None) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: self._quit())
        end_with_parent(os.getppid(), signal.SIGTERM)
        self._warm = warm
        if device == "cpu":
            # Gloo's thread spins on a lock whose holder it has just preempted. Under this policy
            # a waking thread preempts none. Some sandboxes refuse it.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        if os.environ.get(protocol.ENGINE_VARIABLE):
            self._rank_main = lookup(protocol.TRAIN_REFERENCE)
            gc.freeze()
        elif warm:
            note_files()
            # Imports make a million objects and next to no garbage.
            gc.disable()
            try:
                culprit = preload(device, stop_at)
            except LossgapError as error:
                self._tell(code=error.exit_code, message=str(error))
                self._quit()
            if culprit:
                print(f"Importing {culprit} started CUDA, so each rank will import it itself.")
                os.dup2(self._events, 1)
                os.execv(sys.executable, [*sys.orig_argv[:3], device, "warm", culprit])
            # Keeps the collector from copying the imported modules' pages in every rank.
            gc.freeze()
            gc.enable()
        self._tell(ready=True)
        pending = b""
        while True:
            busy = [gang for gang in self._gangs if gang.folder]
            channels = {channel: gang for gang in busy for channel in gang.channels}
            waiting: list[Any] = [0, *channels]
            ready = select.select(waiting, [], [], _POLL_SECONDS if busy else _IDLE_SECONDS)[0]
            for channel in channels.keys() & ready:
                self._hear(channels[channel], channel)
            self._reap()
            if 0 in ready:
                received = os.read(0, 65536) or self._quit()
                *lines, pending = (pending + received).split(b"\n")
                for line in lines:
                    self._obey(json.loads(line))

    def _obey(self, order: dict[str, Any]) -> None:
        folder = order["folder"]
        if "signal" in order:
            # Ranks that are already dead are reported first, so that they get the blame.
            self._reap()
            for gang in self._gangs:
                if gang.folder == folder:
                    gang.signal(order["signal"])
            return
        kind = _kind_of(Path(folder)) if self._warm else ""
        resting = [gang for gang in self._gangs if gang.kind and not gang.folder]
        if alike := [gang for gang in resting if gang.kind == kind]:
            self._gangs.remove(gang := alike[-1])
            self._gangs.append(gang)
            gang.take(folder)
        else:
            while sum(len(each.ranks) for each in resting) > _MOST_RESTING:
                resting.pop(0).disband()
            self._gangs.append(gang := Gang(kind, folder))
            for rank in range(order["ranks"]):
                gang.ranks[self._fork(gang, folder, rank)] = rank
        for pid, rank in gang.ranks.items():
            self._tell(folder=folder, rank=rank, pid=pid)

    def _hear(self, gang: Gang, channel: socket.socket) -> None:
        try:
            free = channel.recv(16)
        except OSError:
            free = b""
        gang.free += bool(free)
        if not free:
            gang.disband()
        elif gang.free == len(gang.channels):
            for rank in gang.ranks.values():
                self._tell(folder=gang.folder, rank=rank, code=0)
            gang.rest()

    def _fork(self, gang: Gang, folder: str, rank: int) -> int:
        parent = os.getpid()
        theirs = None
        if gang.kind:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            gang.channels.append(ours)
        if pid := os.fork():
            if theirs:
                theirs.close()
            return pid
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            end_with_parent(parent, signal.SIGKILL)
            os.close(self._events)
            for channel in (channel for each in self._gangs for channel in each.channels):
                channel.close()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.environ["RANK"] = str(rank)
            if not self._warm:
                os.execv(sys.executable, [sys.executable, "-m", rank_main.__name__, folder])
            self._rank_main(Path(folder), partial(next_task, theirs) if theirs else None)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        for gang in self._gangs:
            for pid in list(gang.ranks):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    rank = gang.ranks.pop(pid)
                    _kill_group(pid)
                    gang.disband()
                    if gang.folder:
                        code = os.waitstatus_to_exitcode(status)
                        self._tell(folder=gang.folder, rank=rank, code=code)
        self._gangs = [gang for gang in self._gangs if gang.ranks]

    def _tell(self, **event: Any) -> None:
        try:
            os.write(self._events, json.dumps(event).encode() + b"\n")
        except BrokenPipeError:
            self._quit()

    def _quit(self) -> NoReturn:
        pids = [pid for gang in self._gangs for pid in gang.ranks]
        for pid in pids:
            _kill_group(pid)
        for pid in pids:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        os._exit(0)


def _kind_of(folder: Path) -> str:
    """What a rank settles with its first task, for a task that may reuse ranks."""
    raw = protocol.assignment_file(folder).read_bytes()
    assignment = msgspec.json.decode(raw, type=protocol.Assignment)
    task = assignment.task
    # A CUDA context keeps the value that it was made with.
    connections = assignment.gpus and task.env.get("CUDA_DEVICE_MAX_CONNECTIONS")
    return repr((task.ranks, task.paths, assignment.gpus, connections)) if task.reuse_ranks else ""


def _kill_group(leader: int) -> None:
    """Also ends what a rank started, such as data loaders and checkpoint writers."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    Parent().serve(
        device=sys.argv[1], warm=sys.argv[2] == "warm", stop_at=next(iter(sys.argv[3:]), None)
    )
