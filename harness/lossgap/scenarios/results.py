"""What running a scenario found, and the outcome that follows from it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from lossgap.differential.judging import Judgement
from lossgap.errors import ExitCode
from lossgap.fixes.model import Presence
from lossgap.scenarios.excuses import unexcused
from lossgap.scenarios.schema import KnownFailure, Scenario
from lossgap.targets.model import Target
from lossgap.traces.schema import Trace
from lossgap.traces.storage import plain
from lossgap.verdicts.model import Comparison, Verdict

Outcome = Literal["passed", "failed", "inconclusive", "xfailed", "skipped", "error"]
Proof = Literal["proved", "unproved", "not-shown", "undecided", "not-run"]


@dataclass(kw_only=True)
class ScenarioResult:
    scenario: Scenario
    target: Target
    device: str
    # The options that decided the outcome.
    required: tuple[str, ...] = ()
    exact: bool = False
    baseline: Target | None = None
    outcome: Outcome = "passed"
    exit_code: ExitCode = ExitCode.HOLDS
    reason: str = ""
    presence: Presence | None = None
    as_is: Comparison | None = None
    with_fix: Comparison | None = None
    without_fix: Comparison | None = None
    # The arm with the fix against the golden; the target as it is, where there is no such arm.
    golden: Comparison | None = None
    golden_without_fix: Comparison | None = None
    against_baseline: Comparison | None = None
    # Whichever of these made the outcome red, if one did.
    failed_comparison: Comparison | None = None
    # The names of the traces that were compared with the golden, and with the baseline.
    golden_side: str = "as-is"
    baseline_side: str = "as-is"
    notes: list[str] = field(default_factory=list)
    # `as-is`, `with-fix` and `without-fix`, each also with `-reference`; `golden`; `baseline`.
    traces: dict[str, Trace] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.scenario.name

    @property
    def is_red(self) -> bool:
        return self.outcome not in ("passed", "xfailed", "skipped")

    @property
    def proof(self) -> Proof | None:
        """For a finding: whether the target shows its symptom, and the fix takes that away."""
        symptom = self.scenario.symptom
        if not (self.scenario.is_finding and symptom):
            return None
        if self.as_is is None:
            return "not-run"
        if not symptom.shown_by(self.as_is):
            return "not-shown" if self.as_is.verdict.holds else "undecided"
        return "proved" if self.with_fix and self.with_fix.verdict.holds else "unproved"

    def add_arm(self, arm: str, judged: Judgement) -> None:
        setattr(self, arm.replace("-", "_"), judged.comparison)
        traces = {arm: judged.trace, f"{arm}-reference": judged.reference}
        self.traces.update({name: trace for name, trace in traces.items() if trace})

    def drop_arm(self, arm: str) -> None:
        setattr(self, arm.replace("-", "_"), None)
        for name in (arm, f"{arm}-reference"):
            self.traces.pop(name, None)

    def conclude(self, outcome: Outcome, reason: str, code: ExitCode = ExitCode.HOLDS) -> None:
        self.outcome, self.reason, self.exit_code = outcome, reason, code

    def as_json(self) -> dict[str, Any]:
        names = ("name", "outcome", "reason", "device", "presence", "proof", "notes")
        comparisons = ("as_is", "with_fix", "without_fix", "golden", "golden_without_fix")
        fields = {name: plain(getattr(self, name)) for name in (*names, *comparisons)}
        if self.baseline:
            fields |= {
                "baseline": self.baseline.spec,
                "against_baseline": plain(self.against_baseline),
            }
        return fields | {"target": self.target.spec}


def decide(result: ScenarioResult, required: Collection[str] = ()) -> None:
    """Set the outcome. What to expect comes from the file: a probe would excuse a regression."""
    scenario = result.scenario
    own = result.as_is or result.golden
    if own is None:
        reason = "no reference or golden to compare with; `lossgap golden update` records one"
        return result.conclude("failed", reason, ExitCode.INCONCLUSIVE)
    known = _known_failure(result, required)
    if known and own.verdict.holds:
        advice = f"--require {scenario.fix.name if scenario.fix else scenario.name}"
        if result.target.is_release:
            reason = (
                f"unexpectedly passed: {known.reason} If the target has mended that, pass {advice}."
            )
            return result.conclude("failed", reason, ExitCode.FINDING)
        result.notes.append(f"mends a known failure; to keep it mended, pass {advice}")
        known = None
    if known and (reason := _beyond(known, own, result)):
        return _fail(result, own, reason)
    if not known and own is result.as_is and not own.verdict.holds:
        return _fail(result, own, _cause(result))
    # A known fault of the target's own spoils the other arms as well.
    spoiled = known is not None and known.symptom is not None
    for comparison, reason in _further_checks(result, spoiled, excused=own if known else None):
        if comparison and not comparison.verdict.holds:
            return _fail(result, comparison, reason)
    symptom = None if spoiled else scenario.symptom
    if result.without_fix and symptom and not symptom.shown_by(result.without_fix):
        reason = f"without the fix, the scenario does not show its symptom ({symptom})"
        result.failed_comparison = None if result.without_fix.verdict.holds else result.without_fix
        return result.conclude("error", reason, ExitCode.HARNESS_ERROR)
    return result.conclude("xfailed", known.reason) if known else result.conclude("passed", "")


def _further_checks(
    result: ScenarioResult, spoiled: bool, excused: Comparison | None
) -> Iterator[tuple[Comparison | None, str]]:
    if not spoiled:
        yield result.with_fix, "the job differs from its reference even with the fix"
    if result.baseline:
        yield result.against_baseline, f"it trains differently on {result.baseline.label}"
    if result.golden_side.endswith("reference"):
        yield result.golden, "the reference differs from the golden"
    elif not excused or (result.with_fix and not spoiled):
        agrees = result.scenario.reference and not result.scenario.demands.must_differ
        both = "the job agrees with its reference, but both differ"
        yield result.golden, f"{both if agrees else 'the job differs'} from the golden"


def _known_failure(result: ScenarioResult, required: Collection[str]) -> KnownFailure | None:
    scenario, fix = result.scenario, result.scenario.fix
    for known in scenario.known_failures:
        if fix and (fix.name in required or (scenario.name == fix.name and not fix.proposed)):
            waived = fix.name in required and known.symptom is None
        else:
            waived = not scenario.names.isdisjoint(required)
        if known.covers(result.target, result.device) and not waived:
            return known
    return None


def _beyond(known: KnownFailure, own: Comparison, result: ScenarioResult) -> str:
    """How the failure goes beyond the known one; empty if it does not."""
    symptom = known.symptom or result.scenario.symptom
    if not (symptom and symptom.shown_by(own)):
        return f"not the known failure, which is {symptom}"
    if result.with_fix and (result.with_fix.verdict.holds or not known.symptom):
        # That arm shows whether the fix accounts for every difference.
        return ""
    sides = (result.traces.get(name) for name in ("as-is", "as-is-reference"))
    if extra := unexcused(symptom, own, *sides):
        return f"the known failure ({symptom}) does not explain {extra.name} at step {extra.step}"
    return ""


def _cause(result: ScenarioResult) -> str:
    fix, with_fix = result.scenario.fix, result.with_fix
    if not fix or result.presence != "absent":
        return ""
    if fix.proposed:
        return f"This target has the fault of the finding {fix.name} ({fix.upstream})."
    if with_fix and with_fix.verdict.holds and result.scenario.job:
        return (
            f"This target lacks {fix.upstream}: with the fix switched on, it is {with_fix.verdict}."
        )
    return f"This target lacks {fix.upstream}."


def _fail(result: ScenarioResult, comparison: Comparison, reason: str) -> None:
    result.failed_comparison, code = comparison, comparison.verdict.exit_code
    if comparison.advisory and comparison.verdict is Verdict.INCONCLUSIVE:
        return result.conclude("inconclusive", f"{reason}, but {comparison.advisory}", code)
    incomparable = comparison.verdict is Verdict.NOT_COMPARABLE
    return result.conclude("error" if incomparable else "failed", reason, code)
