"""What the launcher and the worker hand each other: files in one folder per task."""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from lossgap.jobs.schema import Job
from lossgap.traces.schema import WEIGHTS_VERSION, Failure

TRAIN = "lossgap.worker.mcore.training:train_request"
TRAIN_REFERENCE = "lossgap.worker.hf.rank:main"
# Set in a task's `env`, this gives it a warm parent that has transformers in place of Megatron.
ENGINE_VARIABLE = "LOSSGAP_ENGINE"
# Fixes are plug-ins: the worker knows them only by these names.
PROBE = "lossgap.fixes.switching:probe"
SWITCHES = "lossgap.fixes.switching:advice_for"
FIXES = "lossgap.fixes.model:all_fixes"
# Set in a task's `env`, this makes its ranks report the lines of the target that they executed.
LINES_VARIABLE = "LOSSGAP_LINES"

Pass = Literal["forward", "backward"]
# `pass` wraps the same functions as the real switch and changes nothing.
Position = Literal["on", "off", "pass-on", "pass-off"]


class Task(Struct, frozen=True, kw_only=True):
    """Call `module:function` with these keyword arguments on every rank."""

    call: str
    arguments: dict[str, Any] = {}
    ranks: int = 1
    switches: dict[str, Position] = {}
    env: dict[str, str] = {}
    # Seconds that may pass without a finished step.
    timeout: float = 300.0
    # Folders in which to look for the user's own modules.
    paths: tuple[str, ...] = ()
    # Tasks that are otherwise equal run once; another number makes one run again.
    repeat: int = 0
    # Whether later commands may reuse the result. Not for a task with effects of its own.
    reusable: bool = False
    # Whether it may run in the processes of an earlier task that had this too.
    reuse_ranks: bool = False
    # Runs next if this one succeeds. Both have the same `shared` folder.
    then: "Task | None" = None


class Assignment(Struct, frozen=True, kw_only=True):
    """A task, and where it runs. Ranks beyond the number of `gpus` share them."""

    task: Task
    device: str
    target_root: str
    shared: str
    gpus: list[str] = []


class TrainRequest(Struct, frozen=True, kw_only=True):
    job: Job
    job_hash: str = ""
    # Not 0: move each initial weight by at most one rounding step, drawn from this number.
    perturbation: int = 0
    weights_version: int = WEIGHTS_VERSION
    # The flag that gets the folder which the two halves of a resumed job share.
    checkpoint: Literal["save", "load"] | None = None
    # Not 0: the step in which to fingerprint every submodule.
    submodules_at: int = 0
    # Whether the ranks check their invariants, which takes a fifth of a short job.
    checks: bool = True
    # Whether step 1 also holds the weights that Megatron drew.
    initial: bool = False
    # Whether collectives go through the host's memory where they can.
    staged: bool = False


class Crossing(Struct, array_like=True):
    """A tensor at the border of a submodule, and the submodule whose own code computed it."""

    nanoseconds: int
    module: str
    during: Pass
    name: str
    digest: int
    sketch: list[float]


class RankReport(Struct, kw_only=True):
    value: Any = None
    failure: Failure | None = None
    # Set when the failure is no crash of Megatron's: the exit code of the error that it stands for.
    exit_code: int | None = None
    ended: float = 0.0
    advice_calls: dict[str, int] = {}
    # The hash of each of the target's sources that ran, by its path from the target's root.
    sources: dict[str, str] = {}
    # The other files that were read, libraries apart; with a hash where they ran as Python.
    files: dict[str, str | None] = {}
    # The executed lines by path from the target's root, if the task asked for them.
    lines: dict[str, list[int]] = {}


def assignment_file(folder: Path) -> Path:
    return folder / "task.json"


def report_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.json"


def log_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.log"


def stack_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.stack"


def doing_file(folder: Path) -> Path:
    """Where a task may say what it is doing, in case its ranks die or hang."""
    return folder / "doing"


def exit_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.exit"


def signals_file(folder: Path) -> Path:
    """Under torchrun: a number that shows the launcher alive, then every signal sent so far."""
    return folder / "signals"
