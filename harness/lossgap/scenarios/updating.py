"""Recording a scenario's golden."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from lossgap.differential.judging import Policy
from lossgap.errors import BadInput, CannotRun, ExitCode, LossgapError
from lossgap.launch.session import Session
from lossgap.scenarios.arms import Arms, judge_arm, plan_arms, sides_of
from lossgap.scenarios.goldens import find_golden, golden_path, make_golden, unfit_reason
from lossgap.scenarios.schema import Scenario
from lossgap.traces.schema import Trace
from lossgap.traces.storage import load_trace, save_trace
from lossgap.verdicts.model import Comparison, Verdict
from lossgap.verdicts.tensors.comparing import compare_traces


class UnfitGolden(LossgapError):
    exit_code = ExitCode.FINDING


@dataclass(frozen=True)
class Update:
    path: Path
    # The new golden against the old, where there was a readable one.
    moved: Comparison | None
    written: bool


def update_golden(session: Session, scenario: Scenario) -> Update:
    """Record the arm with the fix, provided that it agrees with its reference."""
    if scenario.job is None:
        raise CannotRun("it has no job, and so no golden")
    outside = scenario.outside_releases(session.target) or scenario.outside_golden(session.target)
    lacking = session.unmet_need(scenario.needs) or scenario.skip_on.get(session.device)
    if reason := lacking or outside:
        raise CannotRun(reason)
    upstream_fix = scenario.fix and not scenario.fix.proposed
    arms = plan_arms(session, scenario) if upstream_fix else Arms()
    if upstream_fix and "with-fix" not in arms.switches:
        raise CannotRun(f"the fix cannot be had on this target: {'; '.join(arms.notes)}")
    sides = sides_of(session, scenario, arms.healthy, "golden")
    known = any(each.covers(session.target, session.device) for each in scenario.known_failures)
    if known and not upstream_fix:
        # The job is wrong for a known reason, so it is the reference that must stay as it is.
        sides = sides[-1:]
    elif judged := judge_arm(session, scenario, arms.healthy, "golden", Policy()):
        _check_holds(judged.comparison)
    path = golden_path(scenario, session.platform().family)
    with suppress(BadInput):
        # One that was recorded on another device, and holds on this one, needs no second.
        other = None if path.exists() else find_golden(session, scenario)
        if other and not other.doubt and (moved := other.judge(sides[0]).comparison).verdict.holds:
            return Update(other.path, moved, written=False)
    golden = make_golden(scenario, sides[0].trace(), sides[-1].noise())
    if problem := unfit_reason(golden):
        raise UnfitGolden(f"not recorded: {problem}")
    return _store(golden, path)


def _check_holds(found: Comparison) -> None:
    if not found.verdict.holds:
        detail = found.failure or found.reason or f"{found.first_tensor} at step {found.first_step}"
        raise UnfitGolden(f"not recorded: the job is {found.verdict} ({detail})")


def _store(golden: Trace, path: Path) -> Update:
    old = None
    with suppress(BadInput):
        old = load_trace(path)
    moved = compare_traces(golden, old) if old else None
    unchanged = (
        old is not None
        and moved is not None
        and moved.verdict is Verdict.IDENTICAL
        and _platform_only(old) == _platform_only(golden)
    )
    if not unchanged:
        save_trace(golden, path)
    return Update(path, moved, written=not unchanged)


def _platform_only(trace: Trace) -> tuple[Trace, object]:
    """The same bits from another release are no reason to touch the file."""
    return replace(
        trace, steps=[], provenance=None, job={}, weights_version=1
    ), trace.provenance and trace.provenance.platform
