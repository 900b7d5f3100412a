"""The warm parent: imports the target once, then forks fresh ranks for each task."""

import gc
import json
import os
import select
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from lossgap.errors import LossgapError
from lossgap.launch import protocol
from lossgap.patching import lookup
from lossgap.worker.process import rank as rank_main
from lossgap.worker.process.lifetime import end_with_parent
from lossgap.worker.process.preloading import preload
from lossgap.worker.process.sources import note_files

_POLL_SECONDS = 0.02


class Parent:
    def __init__(self) -> None:
        # The target prints as it likes, so events get a descriptor of their own.
        self._events = os.dup(1)
        os.dup2(2, 1)
        self._ranks: dict[int, tuple[str, int]] = {}
        self._warm = False
        self._rank_main: Callable[[Path], NoReturn] = rank_main.main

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
            if select.select([0], [], [], _POLL_SECONDS if self._ranks else None)[0]:
                received = os.read(0, 65536) or self._quit()
                *lines, pending = (pending + received).split(b"\n")
                for line in lines:
                    self._obey(json.loads(line))
            self._reap()

    def _obey(self, order: dict[str, Any]) -> None:
        folder = order["folder"]
        if "signal" in order:
            # Ranks that are already dead are reported first, so that they get the blame.
            self._reap()
            for pid in [pid for pid, (task, _) in self._ranks.items() if task == folder]:
                os.kill(pid, order["signal"])
        else:
            for rank in range(order["ranks"]):
                pid = self._fork(folder, rank)
                self._ranks[pid] = (folder, rank)
                self._tell(folder=folder, rank=rank, pid=pid)

    def _fork(self, folder: str, rank: int) -> int:
        parent = os.getpid()
        if pid := os.fork():
            return pid
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            end_with_parent(parent, signal.SIGKILL)
            os.close(self._events)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.environ["RANK"] = str(rank)
            if not self._warm:
                os.execv(sys.executable, [sys.executable, "-m", rank_main.__name__, folder])
            self._rank_main(Path(folder))
        finally:
            os._exit(1)

    def _reap(self) -> None:
        for pid, (folder, rank) in list(self._ranks.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del self._ranks[pid]
                _kill_group(pid)
                self._tell(folder=folder, rank=rank, code=os.waitstatus_to_exitcode(status))

    def _tell(self, **event: Any) -> None:
        try:
            os.write(self._events, json.dumps(event).encode() + b"\n")
        except BrokenPipeError:
            self._quit()

    def _quit(self) -> NoReturn:
        for pid in self._ranks:
            _kill_group(pid)
        for pid in self._ranks:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        os._exit(0)


def _kill_group(leader: int) -> None:
    """Also ends what a rank started, such as data loaders and checkpoint writers."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    Parent().serve(
        device=sys.argv[1], warm=sys.argv[2] == "warm", stop_at=next(iter(sys.argv[3:]), None)
    )
