"""What a diff found, as data. `lossgap.report` puts it into words."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from lossgap.diffing.intent import Intent
from lossgap.errors import ExitCode
from lossgap.jobs.schema import Job
from lossgap.launch.protocol import Pass
from lossgap.traces.schema import Trace
from lossgap.verdicts.model import Comparison

# `differs`: in some bit, and its band was not measured, as another job had shown a change.
Outcome = Literal["crashed", "changed", "mended", "differs", "rounding", "identical"]
Verdict = Literal[
    "crashed", "changed", "mended", "rounding", "identical", "not-executed", "inconclusive"
]
CHANGES: tuple[Outcome, ...] = ("crashed", "changed", "mended")


@dataclass(frozen=True, kw_only=True)
class JobResult:
    name: str
    outcome: Outcome
    comparison: Comparison
    job: Job
    # How a job that is in no file was made.
    made_of: str = ""
    note: str = ""
    base: Trace | None = None
    head: Trace | None = None


class Skipped(Struct, kw_only=True):
    name: str
    reason: str
    # Whether HEAD could not be judged on a job that BASE trains.
    unjudged: bool = False


class Origin(Struct, kw_only=True):
    """The first submodule that computes something else. The model itself has an empty name."""

    module: str
    during: Pass
    rank: int
    tensor: str


class Culprit(Struct, kw_only=True):
    file: str
    lines: list[int]
    function: str
    text: list[str]
    # The job on which it was narrowed.
    job: str = ""


class Cause(Struct, kw_only=True):
    """Hunks that change a job when they are applied to BASE, and where that change begins."""

    job: str
    outcome: Outcome
    comparison: Comparison
    culprits: list[Culprit] = []
    # Whether the submodules could be watched. They may agree even so.
    watched: bool = False
    origin: Origin | None = None
    # Why the hunks are missing, or may not be the fewest.
    doubt: str = ""


class Unexecuted(Struct, kw_only=True):
    file: str
    lines: list[int]
    reason: str


@dataclass(kw_only=True)
class Diff:
    base: str
    head: str
    device: str
    exact: bool = False
    intents: tuple[Intent, ...] = ()
    hunks: int = 0
    # Lines of code, without comments and docstrings.
    changed_lines: int = 0
    executed_lines: int = 0
    # Whether training went through some changed line, and did not only import it.
    tested: bool = False
    jobs: list[JobResult] = field(default_factory=list)
    # Jobs that on BASE use nothing that changed, and so cannot differ.
    unaffected: list[str] = field(default_factory=list)
    # How many built-in jobs were left out, as others have all their flags.
    spared: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    unexecuted: list[Unexecuted] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        outcomes = {job.outcome for job in self.jobs}
        for change in ("crashed", "changed", "mended"):
            if change in outcomes:
                return change
        if any(skipped.unjudged for skipped in self.skipped):
            return "inconclusive"
        if "rounding" in outcomes:
            return "rounding"
        return "not-executed" if self.unexecuted and not self.tested else "identical"

    @property
    def culprits(self) -> list[Culprit]:
        return [culprit for cause in self.causes for culprit in cause.culprits]

    def counts(self, job: JobResult) -> bool:
        return job.outcome in CHANGES or (self.exact and job.outcome == "rounding")

    def intent_for(self, job: JobResult) -> Intent | None:
        """A crash is never intended."""
        covering = (intent for intent in self.intents if intent.covers(job.name))
        return next(covering, None) if job.outcome != "crashed" else None

    def fails(self, job: JobResult) -> bool:
        return self.counts(job) and not self.intent_for(job)

    @property
    def exit_code(self) -> ExitCode:
        if any(map(self.fails, self.jobs)):
            return ExitCode.FINDING
        if any(skipped.unjudged for skipped in self.skipped):
            return ExitCode.INCONCLUSIVE
        accepted = any(not intent.jobs for intent in self.intents)
        unseen = self.verdict == "not-executed" and not accepted
        return ExitCode.INCONCLUSIVE if unseen else ExitCode.HOLDS
