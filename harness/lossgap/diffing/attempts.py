"""Training a job on one target, whatever comes of it."""

import functools
from dataclasses import dataclass, field

from msgspec.structs import replace

from lossgap.differential.judging import Side
from lossgap.diffing.reach import Coverage
from lossgap.errors import BadInput, BrokenTarget, CannotRun, LossgapError
from lossgap.launch.runs import Run, execute_run, training_task
from lossgap.launch.session import Session
from lossgap.launch.slots import Stopped
from lossgap.traces.schema import Failure, Trace

_AS_FAILURE = {BadInput: "Refused", BrokenTarget: "CannotImport", CannotRun: "CannotRun"}


@dataclass(frozen=True)
class Attempt:
    """Where the job never started, the trace is empty and its failure words the `error`."""

    side: Side
    trace: Trace
    coverage: Coverage = field(default_factory=Coverage)
    error: LossgapError | None = None

    @property
    def failure(self) -> Failure | None:
        return self.trace.failure

    @property
    def is_lossgaps_fault(self) -> bool:
        """Or the machine's: either way it says nothing of the target."""
        return self.error is not None and type(self.error) not in _AS_FAILURE


def attempt(session: Session, run: Run, label: str) -> Attempt:
    side = Side(session, run, label)
    try:
        lines = execute_run(session, run, label).lines
        trace = side.trace()
    except Stopped:
        raise
    except LossgapError as error:
        kind = _AS_FAILURE.get(type(error), type(error).__name__)
        message = str(error).removeprefix(f"{session.target.label} ")
        failed = Trace(steps=[], failure=Failure(rank=0, error=kind, message=message))
        return Attempt(side, failed, error=error)
    argv = trace.provenance.argv if trace.provenance else []
    flags = {word[2:].partition("=")[0].replace("_", "-") for word in argv if word[:2] == "--"}
    coverage = Coverage(
        {path: _shared(frozenset(executed)) for path, executed in lines.items()},
        flags=(frozenset(flags),),
        compiled=run.job.env.get("TORCHDYNAMO_DISABLE", "1") != "1",
    )
    return Attempt(side, trace, coverage)


def carry_over(base: Attempt, head: Session, coverage: Coverage) -> None:
    """Keep a run that the change cannot reach as HEAD's too, for when that is the next BASE."""
    task, lines = training_task(base.side.run), {k: set(v) for k, v in coverage.lines.items()}
    head.store.copy(base.side.session.key(task), head.key(task), lambda r: replace(r, lines=lines))


@functools.lru_cache(maxsize=4096)
def _shared(lines: frozenset[int]) -> frozenset[int]:
    """Most files run alike in every job."""
    return lines
