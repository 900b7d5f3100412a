"""The arms of a scenario: the target as it is, with the fix, and without it."""

from dataclasses import dataclass, field

from lossgap.differential.judging import Judgement, Policy, Side, judge, judge_alone
from lossgap.differential.switches import Probed, Switch, find_switch, probe
from lossgap.errors import CannotRun
from lossgap.fixes.model import Fix
from lossgap.launch.protocol import Position
from lossgap.launch.session import Session
from lossgap.scenarios.schema import Scenario
from lossgap.verdicts.model import Comparison, Verdict

Switches = dict[str, Position]


@dataclass
class Arms:
    """The switches that make each arm on one target. An arm that cannot be made is left out."""

    switches: dict[str, Switches] = field(default_factory=lambda: {"as-is": {}})
    switch: Switch | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def healthy(self) -> Switches:
        return self.switches.get("with-fix", {})

    @property
    def switched(self) -> tuple[str, str]:
        """The arm that the fix's switch makes, and the one that the target makes itself."""
        lacks = self.switch and self.switch.position == "on"
        return ("with-fix", "without-fix") if lacks else ("without-fix", "with-fix")


def plan_arms(session: Session, scenario: Scenario, policy: Policy | None = None) -> Arms:
    """`policy` judges the scenario where that stands in for its fix's probe."""
    fix, arms = scenario.fix, Arms()
    if fix is None:
        return arms
    if fix.probe is None:
        return _arms_without_a_probe(session, scenario, fix, policy or Policy(screening=True))
    own, *siblings = session.each(
        lambda each: find_switch(session, each, only_on=each is not fix), (fix, *scenario.hold)
    )
    arms.switch = own
    if stuck := next((sibling for sibling in siblings if sibling.problem), None):
        arms.notes.append(f"cannot hold {stuck.fix.name} on: {stuck.problem}")
        return arms
    held: Switches = {each.fix.name: "on" for each in siblings if each.position == "on"}
    switched, plain = arms.switched
    if own.probed.presence != "unknown":
        arms.switches[plain] = held
    if own.problem:
        arms.notes.append(f"switch unavailable: {own.problem}")
    else:
        arms.switches[switched] = held | {fix.name: own.position}
    return arms


def _arms_without_a_probe(session: Session, scenario: Scenario, fix: Fix, policy: Policy) -> Arms:
    judged = judge_arm(session, scenario, {}, "as-is", policy)
    assert judged
    assert scenario.symptom
    if judged.comparison.verdict.holds:
        # On top of the target's own correction, ours could make a new fault.
        return Arms({"as-is": {}, "with-fix": {}}, Switch(fix, Probed("present")))
    shown = scenario.symptom.shown_by(judged.comparison)
    arms = Arms(switch=Switch(fix, Probed("absent" if shown else "unknown")))
    switches: Switches = {fix.name: "on"}
    try:
        sides_of(session, scenario, switches, "with-fix")[0].trace()
    except CannotRun as error:
        arms.notes.append(f"switch unavailable: {error}")
    else:
        arms.switches["with-fix"] = switches
    return arms


def sides_of(session: Session, scenario: Scenario, switches: Switches, arm: str) -> list[Side]:
    """The job and, if there is one, its reference."""
    label = f"{scenario.name}: {arm.replace('-', ' ')}"
    # A proposed fix has to bring the job to the reference, and may not move both.
    proposed = scenario.fix.name if scenario.fix and scenario.fix.proposed else None
    held = {name: position for name, position in switches.items() if name != proposed}
    sides = [(scenario.job, switches, label), (scenario.reference, held, f"{label}, reference")]
    return [Side(session, scenario.run_of(job, on), name) for job, on, name in sides if job]


def judge_arm(
    session: Session, scenario: Scenario, switches: Switches, arm: str, policy: Policy
) -> Judgement | None:
    """None for a job without a reference, unless it fails alone or demands something."""
    if scenario.job is None:
        assert scenario.fix
        return judge_probe(session, scenario.fix, switches.get(scenario.fix.name))
    job, *reference = sides_of(session, scenario, switches, arm)
    if reference:
        return judge(job, reference[0], policy)
    demanding = bool(scenario.demands.metrics or any(scenario.demands.invariants.values()))
    alone = judge_alone(job, replay=policy.noise is None)
    failed = alone.comparison.verdict in (Verdict.DIVERGED, Verdict.CRASHED)
    return alone if demanding or failed else None


def judge_probe(session: Session, fix: Fix, position: Position | None = None) -> Judgement:
    probed = probe(session, fix, position)
    if probed.presence == "unknown":
        raise CannotRun(probed.evidence)
    verdict = Verdict.IDENTICAL if probed.presence == "present" else Verdict.DIVERGED
    reason = probed.evidence or "the probe finds the fix; nothing was trained"
    return Judgement(
        Comparison(verdict=verdict, steps_compared=0, compared={"probe": 1}, reason=reason)
    )
