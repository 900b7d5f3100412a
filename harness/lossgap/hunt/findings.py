"""A finding, when two are one, and its scenario file."""

import re
from dataclasses import dataclass, field
from typing import Any

from lossgap.hunt.oracles import Oracle, demands_of, jobs_for
from lossgap.hunt.space import Case, Space
from lossgap.jobs.changes import flag_changes
from lossgap.jobs.schema import Flags, Job, digest
from lossgap.jobs.writing import keys_between, keys_from_base, yaml_text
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
    oracle: Oracle = "layout"
    # Other smallest cases with the same symptom.
    duplicates: list[Case] = field(default_factory=list)

    @property
    def name(self) -> str:
        words = re.sub(r"[^a-z0-9]+", "-", " ".join(self.space.ordered(self.case)).lower())
        return f"{words[:80].strip('-') or 'plain'}-{digest(sorted(self.case))[:4]}"

    @property
    def jobs(self) -> tuple[Job, Job]:
        jobs = jobs_for(self.space, self.case, self.oracle)
        assert jobs
        return jobs

    @property
    def flags(self) -> Flags:
        """The flags that it takes, beyond those of the plain job."""
        return flag_changes(self.space.factors.job, self.jobs[0])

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
        if self.oracle == "transformers":
            return f"A model with {model or 'no options'} must train as in transformers."
        if not varied:
            return f"A model with {model or 'no options'} must train."
        return f"{changed} must not change training" + (f" with {model}." if model else ".")

    @property
    def symptom(self) -> dict[str, Any]:
        if failure := self.comparison.failure:
            return {"error": failure.error}
        if tensor := self.comparison.first_tensor:
            return {"tensor": tensor, "by_step": self.comparison.first_step}
        return {}

    def add_duplicate(self, case: Case) -> None:
        if case != self.case and case not in self.duplicates:
            self.duplicates.append(case)

    def repeats(self, other: "Finding") -> bool:
        """Crashes on one line are one; so are like differences from varying the same factors."""
        return self._identity() == other._identity()

    def _identity(self) -> tuple[Any, ...]:
        if failure := self.comparison.failure:
            return (failure.error, self.place) if self.place else (failure.error, self.case)
        symptom = re.sub(r"\d+", "", self.comparison.first_tensor or self.comparison.reason)
        levels = self.space.varied(self.case) if self.oracle == "layout" else self.case
        return symptom, self.oracle, self.space.factors_of(levels)


def scenario_text(finding: Finding) -> str:
    job, reference = finding.jobs
    levels = [finding.space.factors.levels[name] for name in finding.space.ordered(finding.case)]
    fields = {
        "summary": finding.summary,
        "needs": list(dict.fromkeys(need for level in levels for need in level.needs)),
        "job": keys_from_base(_BASE, job),
        "reference": keys_between(job, reference, _BASE),
        "invariants": demands_of(job).invariants,
        "symptom": finding.symptom,
    }
    return yaml_text({key: value for key, value in fields.items() if value})
