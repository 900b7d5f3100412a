"""The reference's only rank: a fork of a warm parent that has imported transformers."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import msgspec

from lossgap.errors import LossgapError
from lossgap.families.planning import Plan
from lossgap.files import write_atomically
from lossgap.launch import protocol
from lossgap.launch.protocol import Assignment, RankReport
from lossgap.traces.shards import notes_file
from lossgap.worker.hf.training import train
from lossgap.worker.process.blame import failure_of


def main(folder: Path, next_task: Callable[[], Path] | None = None) -> NoReturn:
    while (succeeded := _serve(folder)) and next_task:
        folder = next_task()
    os._exit(0 if succeeded else 1)


def _serve(folder: Path) -> bool:
    assignment = msgspec.json.decode(protocol.assignment_file(folder).read_bytes(), type=Assignment)
    try:
        plan = msgspec.convert(assignment.task.arguments["plan"], Plan)
        report = RankReport(value=train(plan, notes_file(folder, 0)))
    except Exception as error:
        # Nothing here is the target's fault.
        failure = failure_of(0, error)
        if not isinstance(error, LossgapError):
            failure.message = f"the transformers reference broke:\n{failure.details}"
        code = getattr(error, "exit_code", LossgapError.exit_code)
        report = RankReport(failure=failure, exit_code=int(code))
    write_atomically(protocol.report_file(folder, 0), msgspec.json.encode(report))
    return not report.failure
