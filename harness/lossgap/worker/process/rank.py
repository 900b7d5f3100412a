"""One rank of a task: a fork of the warm parent, or this module run with the task's folder."""

import faulthandler
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from lossgap.errors import LossgapError
from lossgap.files import write_atomically
from lossgap.launch import protocol
from lossgap.launch.environment import SET_BY_RANKS
from lossgap.launch.protocol import Assignment, RankReport, Task
from lossgap.patching import CALLS, applying, lookup
from lossgap.worker.process import blame, context, lines, sources
from lossgap.worker.process.driver import sleep_while_waiting
from lossgap.worker.process.imports import import_target

if TYPE_CHECKING:
    from lossgap.worker.process.reusing import ReusedRank


def main(folder: Path, next_task: Callable[[], Path] | None = None) -> NoReturn:
    """`next_task` says that the rank is free, and waits for another task's folder."""
    reused: ReusedRank | None = None
    inherited = {name: os.environ.get(name) for name in SET_BY_RANKS}

    def prepare(assignment: Assignment, me: context.Context) -> None:
        nonlocal reused
        for name, value in inherited.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        os.environ.update(assignment.task.env)
        if not reused:
            _prepare(assignment, me.rank)
        if next_task and not reused:
            reused = lookup("lossgap.worker.process.reusing:ReusedRank")(me)

    while (succeeded := _serve(folder, prepare)) and next_task and reused and _is_reset(reused):
        folder = next_task()
    # Ranks that share a GPU hang in NCCL's teardown, so skip the interpreter's.
    os._exit(0 if succeeded else 1)


def _serve(folder: Path, prepare: Callable[[Assignment, context.Context], None]) -> bool:
    rank = int(os.environ["RANK"])
    with protocol.log_file(folder, rank).open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    faulthandler.enable()
    stacks = protocol.stack_file(folder, rank).open("w")
    faulthandler.register(signal.SIGUSR1, stacks, all_threads=False)
    raw = protocol.assignment_file(folder).read_bytes()
    assignment = msgspec.json.decode(raw, type=Assignment)
    me = context.Context(
        folder, rank, assignment.task.ranks, assignment.device, Path(assignment.shared)
    )
    context.enter(me)
    sources.note_files()
    try:
        prepare(assignment, me)
        report = RankReport(value=msgspec.to_builtins(_run(assignment.task)))
    except BaseException as error:
        report = _failed(rank, error, probing=assignment.task.call == protocol.PROBE)
    report.sources, report.files = sources.files_used()
    # The ranks share the lines of the imports. After a crash, rank 0 may never report.
    imports = rank == 0 or bool(report.failure)
    report.lines = lines.executed(report.sources, report.files, imports=imports)
    report.ended, report.advice_calls = time.time(), dict(CALLS)
    write_atomically(protocol.report_file(folder, rank), msgspec.json.encode(report).decode())
    if not report.failure:
        me.wait_for_all_ranks()
    return not report.failure


def _is_reset(reused: "ReusedRank") -> bool:
    try:
        return reused.reset()
    except Exception:
        # This task is done, and the next gets new ranks.
        traceback.print_exc()
        return False


def _prepare(assignment: Assignment, rank: int) -> None:
    task = assignment.task
    _take_device(assignment, rank)
    sys.path += task.paths
    try:
        import_target(assignment.device)
    except (Exception, SystemExit) as error:
        cause = blame.import_error(error, "megatron")
        raise type(cause)(f"the target cannot be imported here: {cause}") from error
    imported = Path(sys.modules["megatron.core"].__file__ or "").resolve()
    if imported != (Path(assignment.target_root) / "megatron/core/__init__.py").resolve():
        raise LossgapError(f"Python imported {imported}, not the target {assignment.target_root}")
    if assignment.device == "cpu":
        from lossgap.worker.cpu.redirect import redirect_cuda_to_cpu

        redirect_cuda_to_cpu()


def _run(task: Task) -> Any:
    with applying(lookup(protocol.SWITCHES)(task.switches)):
        return lookup(task.call)(**task.arguments)


def _take_device(assignment: Assignment, rank: int) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ and not assignment.gpus:
        # torchrun has placed this rank, perhaps on one of several machines.
        return
    gpus = assignment.gpus
    os.environ.update(LOCAL_RANK=str(rank % len(gpus) if gpus else 0), GLOO_SOCKET_IFNAME="lo")
    if gpus:
        os.environ.update(CUDA_VISIBLE_DEVICES=",".join(gpus), NCCL_SOCKET_IFNAME="lo")
        # NCCL's watchdog would abort the rank before it has reported its error.
        os.environ.setdefault("TORCH_NCCL_RETHROW_CUDA_ERRORS", "0")
    if 0 < len(gpus) < assignment.task.ranks:
        # NCCL refuses two ranks on one GPU unless it takes them for different hosts.
        os.environ.update(NCCL_HOSTID=f"lossgap-rank-{rank}", NCCL_IB_DISABLE="1")
    if gpus:
        sleep_while_waiting(int(os.environ["LOCAL_RANK"]))


def _failed(rank: int, error: BaseException, *, probing: bool) -> RankReport:
    failure, own = blame.failure_of(rank, error), blame.own_error(error, probing=probing)
    if own:
        failure.message = str(own)
    return RankReport(failure=failure, exit_code=int(own.exit_code) if own else None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
