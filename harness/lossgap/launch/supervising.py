"""Watching a task's ranks, and naming the one at fault when it ends early."""

import linecache
import queue
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec import Struct

from lossgap.errors import LossgapError, error_for
from lossgap.launch import protocol
from lossgap.launch.parent import Events
from lossgap.launch.protocol import RankReport, Task
from lossgap.launch.stillness import Stillness
from lossgap.traces.schema import Failure, Step
from lossgap.traces.shards import notes_file

HUNG = "Hung"
_POLL_SECONDS = 0.2
_STACK_DUMP_SECONDS = 1.0
_WAITING_FOR_PEERS = re.compile(
    r"torch/distributed/|wait_for_all_ranks|\.(wait|synchronize|item|cpu|tolist)\("
)
_IN_A_COLLECTIVE = re.compile(r"\.wait\(")


class TaskResult(Struct, kw_only=True):
    reports: list[RankReport]
    failure: Failure | None = None
    # Set when the failure is no crash of Megatron's.
    exit_code: int | None = None
    shared_device: bool = False
    # The steps that every rank recorded.
    steps: list[Step] = []
    # By anchor, summed over the ranks.
    advice_calls: dict[str, int] = {}
    # After a failure, what the task last said that it was doing.
    doing: str = ""
    # The lines that some rank executed, if the task asked for them.
    lines: dict[str, set[int]] = {}

    def raise_own_error(self) -> None:
        """Bad input, something lacking, or a fault of lossgap's or the machine's."""
        if self.failure and self.exit_code is not None:
            raise error_for(self.exit_code, self.failure.message)


class Starter(Protocol):
    """Whatever starts and signals ranks: a warm parent, or torchrun."""

    def start(self, folder: Path, ranks: int) -> Events: ...

    def signal(self, folder: Path, number: int) -> None: ...

    def lost(self) -> LossgapError: ...


def supervise(
    parent: Starter, folder: Path, task: Task, on_step: Callable[[int], None], on_cpu: bool = False
) -> TaskResult:
    """Only `on_cpu` does a deadlock show before the timeout: a GPU works while its ranks sleep."""
    events = parent.start(folder, task.ranks)
    codes: dict[int, int] = {}
    hung: Failure | None = None
    killed = False
    steps = _StepCounter(notes_file(folder, 0))
    stillness = Stillness()
    progressed = time.monotonic()
    while len(codes) < task.ranks:
        try:
            event = events.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            event = {}
        if "gone" in event:
            raise parent.lost()
        if "pid" in event and on_cpu:
            stillness.watch(event["pid"])
        if "code" in event:
            # A rank that we killed ourselves is not at fault.
            ours = killed and event["code"] == -signal.SIGKILL
            codes[event["rank"]] = 0 if ours else event["code"]
        if steps.advanced():
            progressed = time.monotonic()
            on_step(steps.count)
        if not killed and (alive := set(range(task.ranks)) - set(codes)):
            if time.monotonic() > progressed + task.timeout:
                hung = _hung_rank(_stacks(parent, folder, alive), f"for {task.timeout:g} s")
            elif not event and stillness.has_set_in():
                stacks = _stacks(parent, folder, alive)
                if all(_IN_A_COLLECTIVE.search(_innermost(each)) for each in stacks.values()):
                    hung = _hung_rank(stacks, "for any rank, as each waits for another")
        if not killed and (hung or any(codes.values())):
            parent.signal(folder, signal.SIGKILL)
            killed = True
    return (
        TaskResult(reports=_reports(folder, task), failure=hung)
        if hung
        else (result_of(folder, task, codes))
    )


def result_of(folder: Path, task: Task, codes: dict[int, int]) -> TaskResult:
    """A rank that died silently is the cause; otherwise the one that raised first."""
    reports = _reports(folder, task)
    for rank, code in codes.items():
        if code and not reports[rank].failure:
            how = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
            log = protocol.log_file(folder, rank)
            tail = log.read_text(errors="replace")[-3000:] if log.exists() else ""
            died = Failure(rank=rank, error="Died", message=f"ended by {how}", details=tail)
            return TaskResult(reports=reports, failure=died)
    first = min((r for r in reports if r.failure), key=lambda r: r.ended, default=RankReport())
    return TaskResult(reports=reports, failure=first.failure, exit_code=first.exit_code)


def _reports(folder: Path, task: Task) -> list[RankReport]:
    files = [protocol.report_file(folder, rank) for rank in range(task.ranks)]
    return [
        msgspec.json.decode(file.read_bytes(), type=RankReport) if file.exists() else RankReport()
        for file in files
    ]


def _stacks(parent: Starter, folder: Path, ranks: set[int]) -> dict[int, str]:
    """Where each rank is now. Its file also holds the earlier dumps."""
    files = {rank: protocol.stack_file(folder, rank) for rank in sorted(ranks)}

    def dumps(file: Path) -> str:
        return file.read_text(errors="replace") if file.exists() else ""

    earlier = {rank: dumps(file) for rank, file in files.items()}
    parent.signal(folder, signal.SIGUSR1)
    time.sleep(_STACK_DUMP_SECONDS)
    return {rank: dumps(file).removeprefix(earlier[rank]) for rank, file in files.items()}


def _hung_rank(stacks: dict[int, str], how: str) -> Failure:
    """When one rank hangs the others wait for it, so blame one that is not waiting."""
    places = {rank: _innermost(stack) for rank, stack in stacks.items()}
    rank = min(places, key=lambda rank: bool(_WAITING_FOR_PEERS.search(places[rank])))
    return Failure(
        rank=rank,
        error=HUNG,
        message=f"no progress {how}, {places[rank]}",
        details="\n".join(f"rank {rank}:\n{stack}" for rank, stack in stacks.items()),
    )


def _innermost(stack: str) -> str:
    frame = re.search(r'File "(.*)", line (\d+) in (.*)', stack)
    if not frame:
        return "and no answer to a signal"
    source = linecache.getline(frame[1], int(frame[2])).strip()
    return f"in {frame[3]} at {frame[1]}:{frame[2]}: {source}"


class _StepCounter:
    def __init__(self, notes: Path) -> None:
        self._notes, self._offset, self.count = notes, 0, 0

    def advanced(self) -> bool:
        if not self._notes.exists():
            return False
        with self._notes.open("rb") as file:
            file.seek(self._offset)
            added = file.read()
        self._offset += len(added)
        self.count += added.count(b"\n")
        return bool(added)
