"""A scenario says what must agree, and what breaks without the fix."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from lossgap.fixes.model import Fix
from lossgap.jobs.schema import Job, Positive, Strict
from lossgap.launch.protocol import Position
from lossgap.launch.runs import Run
from lossgap.needs import Need
from lossgap.targets.model import Target
from lossgap.verdicts.model import Comparison, Difference, Verdict
from lossgap.verdicts.tensors.demands import Demands, Invariant, MetricValue

# Earlier names of built-in scenarios, which users' commands may still hold.
ALIASES = {
    "balancing-context-parallel": "aux-loss-context-parallel",
    "balancing-log-empty-stage": "aux-loss-log-empty-stage",
    "balancing-per-token": "aux-loss-per-token",
    "engine-graphs-fp32": "te-cudagraph-fp32",
    "recompute-balancing-log": "recompute-aux-loss-log",
    "sequence-balancing-microbatch": "seq-aux-loss-microbatch",
}


class Symptom(Strict, frozen=True, kw_only=True):
    """A value that diverges (`tensor`), a crash (`error`), or a probe's evidence (`text` alone)."""

    tensor: str | None = None
    by_step: Positive | None = None
    error: str | None = None
    text: str = ""
    # With `tensor`: only a breach of this invariant counts.
    invariant: str | None = None
    # Patterns of the other values that a known failure moves, and that do not follow from `tensor`.
    also: tuple[str, ...] = ()

    def shown_by(self, comparison: Comparison) -> bool:
        if self.error:
            failure = comparison.failure
            return bool(failure and failure.error == self.error and self.text in failure.message)
        if self.tensor:
            return any(map(self.names, comparison.differences))
        return comparison.verdict is Verdict.DIVERGED and self.text in comparison.reason

    def names(self, difference: Difference) -> bool:
        in_time = difference.step <= (self.by_step or difference.step)
        of_its_kind = self.invariant in (None, difference.invariant)
        return in_time and of_its_kind and fnmatchcase(difference.name, self.tensor or "")

    def __str__(self) -> str:
        deadline = f" by step {self.by_step}" if self.by_step else ""
        return (
            f"{self.tensor}{deadline}"
            if self.tensor
            else f"{self.error or ''} '{self.text}'".strip()
        )


class KnownFailure(Strict, frozen=True, kw_only=True):
    """A strict expected failure. With its own `symptom`, it is a fault other than the fix's."""

    reason: str
    releases: str = ""
    device: Literal["cpu", "cuda"] | None = None
    symptom: Symptom | None = None

    def covers(self, target: Target, device: str) -> bool:
        return target.is_among(self.releases) and self.device in (None, device)


class GoldenScope(Strict, frozen=True, kw_only=True):
    """The releases that the golden judges. Others train differently, for a known reason."""

    releases: str
    reason: str


class ScenarioFile(Strict, frozen=True, kw_only=True):
    summary: str = ""
    fix: str | None = None
    hold: tuple[str, ...] = ()
    needs: tuple[Need, ...] = ()
    # The releases that have the job's features; on others the scenario is skipped.
    releases: str = ""
    # The devices that cannot run the job, each with the reason.
    skip_on: dict[Literal["cpu", "cuda"], str] = {}
    marks: tuple[Literal["nightly"], ...] = ()
    job: dict[str, Any] | None = None
    reference: dict[str, Any] | None = None
    exact: bool = False
    symptom: Symptom | None = None
    known_failures: tuple[KnownFailure, ...] = ()
    golden: GoldenScope | None = None
    invariants: dict[Invariant, bool] = {}
    metrics: tuple[MetricValue, ...] = ()
    # `true` stands for the pattern `*`.
    must_differ: bool | str = False


@dataclass(frozen=True, kw_only=True)
class Scenario:
    name: str
    path: Path
    summary: str = ""
    fix: Fix | None = None
    # Sibling fixes that are switched on in both arms, so that one defect shows alone.
    hold: tuple[Fix, ...] = ()
    needs: tuple[Need, ...] = ()
    releases: str = ""
    skip_on: Mapping[str, str] = field(default_factory=dict)
    marks: tuple[str, ...] = ()
    job: Job | None = None
    reference: Job | None = None
    exact: bool = False
    symptom: Symptom | None = None
    known_failures: tuple[KnownFailure, ...] = ()
    golden_scope: GoldenScope | None = None
    demands: Demands = field(default_factory=Demands)

    @property
    def names(self) -> set[str]:
        stem = self.path.stem
        return {self.name, stem, *(old for old, new in ALIASES.items() if new == stem)}

    @property
    def is_finding(self) -> bool:
        """Whether its symptom is a known failure for which upstream has no fix."""
        expected = any(known.symptom is None for known in self.known_failures)
        return self.fix.proposed if self.fix else expected

    def outside_releases(self, target: Target) -> str:
        """Why the scenario is not for this target; empty if it is."""
        return "" if target.is_among(self.releases) else f"needs megatron-core {self.releases}"

    def outside_golden(self, target: Target) -> str:
        """Why the golden does not judge this target; empty if it does."""
        scope = self.golden_scope
        if scope is None or target.is_among(scope.releases):
            return ""
        return f"the golden is for releases {scope.releases}: {scope.reason}"

    def run_of(self, job: Job, switches: Mapping[str, Position] | None = None) -> Run:
        # The metrics' values are those of the job; its reference may rightly have others.
        demands = replace(self.demands, metrics=()) if job == self.reference else self.demands
        return Run(job, dict(switches or {}), paths=(str(self.path.parent),), demands=demands)

    @property
    def ranks(self) -> int:
        jobs = [job.ranks for job in (self.job, self.reference) if job]
        return max(jobs, default=self.fix.probe_ranks if self.fix else 1)
