"""One rank of a task: a fork of the warm parent, or this module run with the task's folder."""

import faulthandler
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from lossgap.errors import LossgapError
from lossgap.files import write_atomically
from lossgap.launch import protocol
from lossgap.launch.protocol import Assignment, RankReport
from lossgap.patching import CALLS, applying, lookup
from lossgap.worker.process import blame, context, lines, sources
from lossgap.worker.process.imports import import_target


def main(folder: Path) -> NoReturn:
    rank = int(os.environ["RANK"])
    log = os.open(protocol.log_file(folder, rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    os.dup2(log, 1)
    os.dup2(log, 2)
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
        report = RankReport(value=msgspec.to_builtins(_run(assignment, rank)))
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
    # Ranks that share a GPU hang in NCCL's teardown, so skip the interpreter's.
    os._exit(1 if report.failure else 0)


def _run(assignment: Assignment, rank: int) -> Any:
    task = assignment.task
    os.environ.update(task.env)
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
    if 0 < len(gpus) < assignment.task.ranks:
        # NCCL refuses two ranks on one GPU unless it takes them for different hosts.
        os.environ.update(NCCL_HOSTID=f"lossgap-rank-{rank}", NCCL_IB_DISABLE="1")


def _failed(rank: int, error: BaseException, *, probing: bool) -> RankReport:
    failure, own = blame.failure_of(rank, error), blame.own_error(error, probing=probing)
    if own:
        failure.message = str(own)
    return RankReport(failure=failure, exit_code=int(own.exit_code) if own else None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
