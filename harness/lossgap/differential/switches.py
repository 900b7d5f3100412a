"""Whether a target has a fix, and whether a switch really changes that."""

from dataclasses import dataclass

from lossgap.differential.judging import Side
from lossgap.errors import BrokenTarget, CannotRun, LossgapError
from lossgap.fixes.model import Fix, Presence
from lossgap.launch import protocol
from lossgap.launch.protocol import Position, Task
from lossgap.launch.runs import execute_run
from lossgap.launch.session import Session
from lossgap.launch.slots import Stopped
from lossgap.verdicts.model import Verdict
from lossgap.verdicts.tensors.comparing import compare_traces


@dataclass(frozen=True)
class Probed:
    presence: Presence
    # The defect that was seen, or what this machine or this release lacks for the probe.
    evidence: str = ""


@dataclass(frozen=True)
class Switch:
    """The switch that gives a target a fix that it lacks, or takes away one that it has."""

    fix: Fix
    probed: Probed
    # Why it cannot be used on this target.
    problem: str | None = None

    @property
    def position(self) -> Position:
        return "on" if self.probed.presence == "absent" else "off"

    @property
    def anchors(self) -> list[str]:
        return [
            each.anchors[0] for each in (self.fix.on if self.position == "on" else self.fix.off)
        ]

    def is_reached(self, side: Side) -> bool:
        """Whether the job calls a function that the switch patches."""
        passing = self._passing(side)
        calls = execute_run(passing.session, passing.run, passing.label).advice_calls
        return any(map(calls.get, self.anchors))

    def fault_in(self, side: Side) -> str | None:
        """Why switching it in this job would prove nothing, or None if it would."""
        wrapped, plain = side.session.together(self._passing(side).trace, side.trace)
        if not self.is_reached(side):
            return f"the job never called {' or '.join(self.anchors)}, which this switch patches"
        if compare_traces(wrapped, plain, exact=True).verdict is Verdict.DIVERGED:
            return "a no-op patch changed the result: the job is not deterministic"
        return None

    def _passing(self, side: Side) -> Side:
        no_op: Position = "pass-on" if self.position == "on" else "pass-off"
        return side.varied("switch check", switches=side.run.switches | {self.fix.name: no_op})


def probe(session: Session, fix: Fix, position: Position | None = None) -> Probed:
    """`unknown` is only for what this machine or this release lacks; a crash is raised."""
    if reason := session.unmet_need(fix.needs):
        return Probed("unknown", reason)
    if not fix.probe:
        return Probed("unknown", "it has no probe; `lossgap run` tells by its scenario")
    task = Task(
        call=protocol.PROBE,
        arguments={"fix": fix.name},
        ranks=fix.probe_ranks,
        switches={fix.name: position} if position else {},
        reusable=True,
    )
    result = session.execute(task, f"probe {fix.name} {position or ''}".strip())
    try:
        result.raise_own_error()
    except CannotRun as lacking:
        return Probed("unknown", str(lacking))
    if failure := result.failure:
        raise BrokenTarget(f"the probe of {fix.name} crashed: {failure}\n{failure.details}".strip())
    evidence = next((report.value for report in result.reports if report.value), None)
    return Probed("absent", evidence) if evidence else Probed("present")


def find_switch(session: Session, fix: Fix, *, only_on: bool = False) -> Switch:
    """A switch is trusted only if the probe flips with it."""
    switch = Switch(fix, probed := probe(session, fix))
    if probed.presence == "unknown":
        return Switch(fix, probed, probed.evidence)
    if only_on and switch.position == "off":
        return switch
    try:
        switched = probe(session, fix, switch.position)
    except Stopped:
        raise
    except LossgapError as error:
        # The probe ran without the switch, so the switch is what does not fit.
        return Switch(fix, probed, str(error).partition("\n")[0])
    if switched.presence == "unknown":
        return Switch(fix, probed, switched.evidence)
    if switched.presence == probed.presence:
        return Switch(fix, probed, f"the probe still finds the fix {switched.presence}")
    return switch
