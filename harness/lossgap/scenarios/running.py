"""Running a scenario: its arms, its golden, another target's run of it, and the outcome."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from lossgap.differential.judging import Policy, Side, judge
from lossgap.errors import BrokenTarget, CannotRun, LossgapError
from lossgap.launch.session import Session
from lossgap.launch.slots import Stopped
from lossgap.scenarios.arms import Arms, judge_arm, plan_arms, sides_of
from lossgap.scenarios.goldens import Golden, find_golden
from lossgap.scenarios.results import ScenarioResult, decide
from lossgap.scenarios.schema import Scenario
from lossgap.traces.storage import save_trace

_ARMS = ("as-is", "with-fix", "without-fix")
_TRACE_NAMES = [*_ARMS, *(f"{arm}-reference" for arm in _ARMS), "baseline"]


def run_scenario(
    session: Session,
    scenario: Scenario,
    *,
    required: Collection[str] = (),
    exact: bool = False,
    baseline: Session | None = None,
) -> ScenarioResult:
    """With a `baseline`, the scenario must also train on this target as it does on that one."""
    result = ScenarioResult(
        scenario=scenario,
        target=session.target,
        device=session.device,
        required=tuple(required),
        exact=exact,
    )
    try:
        lacking = session.unmet_need(scenario.needs) or scenario.skip_on.get(session.device)
        if reason := lacking or scenario.outside_releases(session.target):
            raise CannotRun(reason)
        golden = find_golden(session, scenario)
        arms = _run_arms(session, result, golden)
        _against_golden(session, result, arms, golden)
        if baseline:
            _against_baseline(session, baseline, result, golden)
        decide(result, required)
    except Stopped:
        raise
    except CannotRun as error:
        result.conclude("skipped", str(error), error.exit_code)
    except BrokenTarget as error:
        result.conclude("failed", str(error), error.exit_code)
    except LossgapError as error:
        result.conclude("error", str(error), error.exit_code)
    return result


def save_traces(result: ScenarioResult, out: Path) -> Path:
    folder = out / result.name
    (folder / "traceback.txt").unlink(missing_ok=True)
    for name in _TRACE_NAMES:
        if name in result.traces:
            save_trace(result.traces[name], folder / f"{name}.json")
        else:
            # One left from an earlier run would pass for this run's.
            (folder / f"{name}.json").unlink(missing_ok=True)
    return folder


def _run_arms(session: Session, result: ScenarioResult, golden: Golden | None) -> Arms:
    scenario = result.scenario
    # The target as it is does not have to wait for the probes.
    early = [side.trace for side in sides_of(session, scenario, {}, "as-is")]
    policy = Policy(exact=result.exact or scenario.exact, noise=golden.noise if golden else None)
    arms, *_ = session.together(partial(plan_arms, session, scenario, policy), *early)
    assert isinstance(arms, Arms)
    policy = replace(policy, healthy=lambda: sides_of(session, scenario, arms.healthy, "as-is")[-1])

    def check_switch() -> str | None:
        switched, plain = arms.switched
        # Without a probe, the arms themselves show what the switch does.
        probed = scenario.fix and scenario.fix.probe
        if not (arms.switch and probed and scenario.job and switched in arms.switches):
            return None
        return arms.switch.fault_in(sides_of(session, scenario, arms.switches[plain], plain)[0])

    def run(arm: str) -> None:
        if judged := judge_arm(session, scenario, arms.switches[arm], arm, policy):
            result.add_arm(arm, judged)

    fault, *_ = session.together(check_switch, *(partial(run, arm) for arm in arms.switches))
    if fault:
        result.drop_arm(arms.switched[0])
        del arms.switches[arms.switched[0]]
        arms.notes.append(f"switch unavailable: {fault}")
    if scenario.job and "as-is" not in result.traces:
        result.traces["as-is"] = early[0]()
    result.presence = arms.switch.probed.presence if arms.switch else None
    result.notes += arms.notes
    return arms


def _against_golden(
    session: Session, result: ScenarioResult, arms: Arms, golden: Golden | None
) -> None:
    scenario = result.scenario
    if golden is None:
        independent = scenario.reference and scenario.reference.engine != "megatron"
        if scenario.job and not independent:
            result.notes.append("no golden; `lossgap golden update` records one")
        return
    result.traces["golden"] = golden.trace

    def recorded(arm: str) -> Side:
        return next(filter(golden.records, sides_of(session, scenario, arms.switches[arm], arm)))

    healthy = "with-fix" if "with-fix" in arms.switches else "as-is"
    side = recorded(healthy)
    result.golden = golden.judge(side, exact=result.exact).comparison
    result.golden_side = healthy if side.run.job == scenario.job else f"{healthy}-reference"
    if "without-fix" in arms.switches:
        result.golden_without_fix = golden.judge(recorded("without-fix")).comparison


def _against_baseline(
    session: Session, baseline: Session, result: ScenarioResult, golden: Golden | None
) -> None:
    """Each target's healthy run, so that a fix which only one has is not reported twice."""
    scenario, result.baseline = result.scenario, baseline.target
    if scenario.job is None:
        return
    try:
        both = [(each, plan_arms(each, scenario)) for each in (session, baseline)]
        failing = any(
            k.covers(s.target, s.device) for k in scenario.known_failures for s, _ in both
        )
        mended = all("with-fix" in arms.switches for _, arms in both)
        at = -1 if (failing or scenario.fix) and not mended else 0
        ours, theirs = (sides_of(s, scenario, arms.healthy, "as-is")[at] for s, arms in both)
        if failure := theirs.trace().failure:
            raise BrokenTarget(str(failure))
    except Stopped:
        raise
    except LossgapError as error:
        # The baseline's own result says why, and is red unless it is a skip.
        why = str(error).partition("\n")[0]
        result.notes.append(f"not compared with {baseline.target.label}: {why}")
        return
    judged = judge(ours, theirs, Policy(exact=result.exact, noise=golden.noise if golden else None))
    result.against_baseline = judged.comparison
    arm = "with-fix" if mended else "as-is"
    result.baseline_side = f"{arm}-reference" if at and scenario.reference else arm
    if judged.reference:
        result.traces["baseline"] = judged.reference
