"""A finding, when two are one, and its scenario file."""

import re
from dataclasses import dataclass, field
from typing import Any

import msgspec
import yaml

from lossgap.hunt.space import Case, Space, changed
from lossgap.jobs.loading import base_job
from lossgap.jobs.schema import Flags, Job, digest
from lossgap.verdicts.model import Comparison

_BASE = "tiny-dense"
_MEGATRON_FRAME = re.compile(r'File ".*/(megatron/[^"]*)", line (\d+), in (\S+)')


@dataclass
class Finding:
    space: Space
    case: Case
    comparison: Comparison
    # The number of the case that first showed it.
    found_in: int
    # Other smallest cases with the same symptom.
    duplicates: list[Case] = field(default_factory=list)

    @property
    def name(self) -> str:
        words = re.sub(r"[^a-z0-9]+", "-", " ".join(self.space.ordered(self.case)).lower())
        return f"{words[:80].strip('-')}-{digest(sorted(self.case))[:4]}".lstrip("-")

    @property
    def flags(self) -> Flags:
        """The flags that it takes, beyond those of the plain job."""
        return changed(self.space.factors.job.flags, self.space.jobs(self.case)[0].flags)

    @property
    def place(self) -> str:
        """Megatron's innermost line in a crash."""
        failure = self.comparison.failure
        frames = _MEGATRON_FRAME.findall(failure.details) if failure else []
        return "{}:{} in {}".format(*frames[-1]) if frames else ""

    @property
    def summary(self) -> str:
        varied = self.space.varied(self.case)
        model, changed = (
            ", ".join(self.space.ordered(part)) for part in (self.case - varied, varied)
        )
        if not varied:
            return f"A model with {model or 'no options'} must train."
        return f"{changed} must not change training" + (f" with {model}." if model else ".")

    def repeats(self, other: "Finding") -> bool:
        """Crashes on one line are one; so are like differences from varying the same factors."""
        return self._identity() == other._identity()

    def _identity(self) -> tuple[Any, ...]:
        if failure := self.comparison.failure:
            return (failure.error, self.place) if self.place else (failure.error, self.case)
        symptom = re.sub(r"\d+", "", self.comparison.first_tensor or self.comparison.reason)
        return symptom, {self.space.factors.factor_of[n] for n in self.space.varied(self.case)}


def scenario_text(finding: Finding) -> str:
    job, twin = finding.space.jobs(finding.case)
    levels = [finding.space.factors.levels[name] for name in finding.space.ordered(finding.case)]
    comparison = finding.comparison
    symptom: dict[str, Any] = {}
    if comparison.failure:
        symptom = {"error": comparison.failure.error}
    elif comparison.first_tensor:
        symptom = {"tensor": comparison.first_tensor, "by_step": comparison.first_step}
    fields = {
        "format": 1,
        "summary": finding.summary,
        "needs": list(dict.fromkeys(need for level in levels for need in level.needs)),
        "job": {"base": _BASE, **_steps_between(base_job(_BASE), job)},
        "reference": _steps_between(job, twin),
        "symptom": symptom,
    }
    return yaml.safe_dump({key: value for key, value in fields.items() if value}, sort_keys=False)


def _steps_between(start: Job, end: Job) -> dict[str, Any]:
    """The keys that a file needs to make `end` of `start`."""
    before, after = (msgspec.structs.asdict(job) for job in (start, end))
    keys = {key: value for key, value in after.items() if value != before[key]}
    if "flags" in keys:
        keys["flags"] = changed(start.flags, end.flags)
    if "data" in keys:
        keys["data"] = changed(*(msgspec.structs.asdict(job.data) for job in (start, end)))
    if start.env.keys() - end.env.keys():
        # A file cannot unset a variable, so begin again.
        return {"base": _BASE, **_steps_between(base_job(_BASE), end)}
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(keys))
    return plain
