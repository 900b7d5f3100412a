"""A session: one target on one device, and the tasks that run there."""

import copy
import math
import shutil
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from msgspec.structs import replace

from lossgap.errors import CannotRun, ExitCode, LossgapError
from lossgap.files import make_folder, write_atomically
from lossgap.jobs.schema import digest
from lossgap.launch import keys, limits, machine, protocol, slots
from lossgap.launch.environment import SET_BY_RANKS, inherited_env, worker_env
from lossgap.launch.machine import Device
from lossgap.launch.parent import WarmParent
from lossgap.launch.protocol import Assignment, Task
from lossgap.launch.store import Entry, Store
from lossgap.launch.supervising import TaskResult, supervise
from lossgap.needs import Need
from lossgap.targets.model import Target
from lossgap.traces.schema import Platform
from lossgap.traces.shards import merge_ranks

T = TypeVar("T")
R = TypeVar("R")


class OutOfTime(LossgapError):
    """A task would have had to start after the session's deadline."""


class Progress:
    """Hears of each task as it runs. This base ignores it all."""

    def started(self, key: str, label: str, steps: int | None) -> None: ...

    def advanced(self, key: str, steps_done: int) -> None: ...

    def finished(self, key: str) -> None: ...

    @contextmanager
    def following(self, label: str, steps: int | None) -> Iterator[Callable[[int], None]]:
        """Report one launch; yields what to call with the number of steps done."""
        # Not the task's digest: several sessions may run equal tasks at once.
        key = uuid.uuid4().hex
        self.started(key, label, steps)
        try:
            yield partial(self.advanced, key)
        finally:
            self.finished(key)


class Session:
    """Safe to use from several threads. `folder` is where the ranks work; they must reach it."""

    def __init__(
        self,
        target: Target,
        device: Device,
        *,
        store: Store | None = None,
        folder: Path | None = None,
        progress: Progress | None = None,
        warm: bool = True,
        python: str | None = None,
    ) -> None:
        self.target, self.device = target, device
        # The interpreter of another environment, for the ranks to run in.
        self.python = python
        self.store = store or Store()
        self._owns_folder = folder is None
        self.folder = make_folder(folder or Path(tempfile.mkdtemp(prefix="lossgap-"))).resolve()
        self._software = cache(partial(keys.software, target, python))
        self._attempt: int | str = 0
        self._deadline = math.inf
        self._progress = progress or Progress()
        self._warm = warm
        self._parents: dict[str, WarmParent] = {}
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._queue: AbstractContextManager[object] = nullcontext()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.stop()
        if self._owns_folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def stop(self) -> None:
        """End every process of this session; work that waits or runs raises `Stopped`."""
        with self._lock:
            self._stop.set()
        for parent in self._parents.values():
            parent.close()

    def on(self, target: Target) -> "Session":
        """A new session like this one, for another target."""
        return Session(
            target, self.device, store=self.store, progress=self._progress, python=self.python
        )

    def in_background(self) -> Self:
        """The same session, for a mass of tasks that compete for room as if they were one."""
        view = copy.copy(self)
        view._queue = threading.Lock()
        return view

    def again(self, attempt: int | str) -> Self:
        """The same session, but with none of the results of its other attempts. The first is 0."""
        view = copy.copy(self)
        view._attempt = attempt
        return view

    def until(self, deadline: float) -> Self:
        """The same session, which after this `time.monotonic()` has only stored results."""
        view = copy.copy(self)
        view._deadline = deadline
        return view

    # The next five describe where the ranks run, which under a scheduler is not this machine.

    def unmet_need(self, needs: Iterable[Need] = ()) -> str | None:
        return machine.unmet_need(self.device, needs)

    def platform(self) -> Platform:
        return machine.platform(self.device, self.python)

    def hardware(self) -> str:
        return machine.hardware(self.device)

    def room(self) -> int:
        return slots.slot_count(self.device)

    def inventory(self) -> list[str]:
        return machine.inventory(self.device)

    def shares_gpus(self, ranks: int) -> bool:
        return self.device == "cuda" and 0 < len(machine.gpus()) < ranks

    def warm_up(self) -> None:
        """Import the target now, and not with the first task."""
        self._parent({})

    def key(self, task: Task) -> str:
        """Covers all that can change the result, except the files that the ranks will read."""
        where = [self.device, self.inventory(), self._warm, self._attempt]
        return digest([self._software(), where, inherited_env(), keys.modules_in(task.paths), task])

    def execute(self, task: Task, label: str, steps: int | None = None) -> TaskResult:
        """Run the task, unless the store has its result."""
        run = partial(self._run, task, label, steps)
        return self.store.result(self.key(task), run, reusable=task.reusable)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """`work` on every item side by side; the slots decide how much runs at once."""
        with ThreadPoolExecutor(max_workers=2 * self.room() + 2) as threads:
            try:
                return list(threads.map(work, items))
            except (KeyboardInterrupt, SystemExit):
                self.stop()
                raise

    def together(self, *calls: Callable[[], R]) -> list[R]:
        return self.each(lambda call: call(), calls)

    def _run(self, task: Task, label: str, steps: int | None) -> Entry:
        if reason := self.unmet_need():
            raise CannotRun(reason)
        self._check_time()
        shared = self.folder / uuid.uuid4().hex[:12]
        oom_kills, results = limits.oom_kills(), list[TaskResult]()
        part: Task | None = task
        try:
            while part:
                folder = shared / str(len(results))
                results.append(result := self._launch(part, folder, label, steps))
                result.steps, gap = merge_ranks(folder, part.ranks)
                if gap and not result.failure:
                    raise LossgapError(gap)
                part = None if result.failure else part.then
            if failure := result.failure:
                doing = protocol.doing_file(folder)
                result.doing = doing.read_text() if doing.exists() else ""
                if limit := limits.limit_reached(failure, shared, oom_kills):
                    failure.message = f"this machine's limit, not Megatron's fault: {limit}"
                    result.exit_code = ExitCode.HARNESS_ERROR
        finally:
            shutil.rmtree(shared, ignore_errors=True)
        return self._entry(results)

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime("the time is up")

    def _entry(self, results: list[TaskResult]) -> Entry:
        """One result for a task's parts, once it is certain that they ran the target's code."""
        reports = [report for result in results for report in result.reports]
        files = keys.files_read(reports, self.folder)
        calls: Counter[str] = Counter()
        lines: dict[str, set[int]] = {}
        for report in reports:
            for path, ran in report.sources.items():
                if self.target.sources and self.target.sources.get(path) != ran:
                    raise LossgapError(
                        f"{self.target.root / path} was edited while it was under test; run again"
                    )
            calls.update(report.advice_calls)
            for path, executed in report.lines.items():
                lines.setdefault(path, set()).update(executed)
            report.sources, report.files, report.lines = {}, {}, {}
        steps = [step for result in results for step in result.steps]
        whole = replace(results[-1], steps=steps, advice_calls=dict(calls), lines=lines)
        return Entry(whole, files)

    def _launch(self, task: Task, folder: Path, label: str, steps: int | None) -> TaskResult:
        parent = self._parent(task.env)
        with ExitStack() as held:
            with self._queue:
                gpus = held.enter_context(slots.reserved(self.device, task.ranks, self._stop))
            # The wait for room may have been long.
            self._check_time()
            self._assign(task, folder, gpus)
            with self._progress.following(label, steps) as on_step:
                result = supervise(parent, folder, task, on_step, on_cpu=self.device == "cpu")
        result.shared_device = 0 < len(gpus) < task.ranks
        return result

    def _assign(self, task: Task, folder: Path, gpus: list[str]) -> None:
        assignment = Assignment(
            task=task,
            device=self.device,
            target_root=str(self.target.root),
            shared=str(folder.parent),
            gpus=gpus,
        )
        write_atomically(protocol.assignment_file(folder), msgspec.json.encode(assignment))

    def _parent(self, env: dict[str, str]) -> WarmParent:
        # Libraries read their variables on import, so each environment has its own parent.
        env = {name: value for name, value in env.items() if name not in SET_BY_RANKS}
        key = digest([inherited_env(), env])
        with self._lock:
            if self._stop.is_set():
                raise slots.Stopped("stopped")
            if starting := key not in self._parents:
                self._parents[key] = WarmParent(
                    label=self.target.label,
                    device=self.device,
                    env=worker_env(self.target, self.device, env, self.python),
                    log=self.folder / f"parent-{uuid.uuid4().hex[:8]}.log",
                    warm=self._warm,
                    python=self.python or sys.executable,
                )
        importing = self._progress.following(f"import {self.target.label}", None)
        with importing if starting else nullcontext():
            self._parents[key].wait_until_ready()
        return self._parents[key]


def on_each_target(sessions: Sequence[Session], work: Callable[[Session], R]) -> list[R]:
    """`work` on several sessions side by side. The first stays open for the others to use."""

    def work_and_close(session: Session) -> R:
        with nullcontext() if session is sessions[0] else session:
            return work(session)

    at_once = max(1, sessions[0].room() // 2)
    with ThreadPoolExecutor(max_workers=at_once) as threads:
        try:
            return list(threads.map(work_and_close, sessions))
        finally:
            for session in sessions:
                session.stop()
