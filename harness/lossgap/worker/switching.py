"""Probes, switches and a job's own advice, turned from names into code."""

from collections.abc import Mapping, Sequence

from lossgap.errors import BadInput
from lossgap.fixes.around import Around, MissingAnchor, lookup
from lossgap.fixes.model import Defect, Position, find_fix


def probe(fix: str) -> str | None:
    """None if the target has the fix, or else the evidence that it does not."""
    try:
        return None if find_fix(fix).probe() else "the probe saw the defect"
    except Defect as defect:
        return str(defect)


def advice_for(switches: Mapping[str, Position]) -> list[Around]:
    advice: list[Around] = []
    for name, position in switches.items():
        fix = find_fix(name)
        arounds = fix.on if position.endswith("on") else fix.off
        if not arounds:
            raise MissingAnchor(f"{name} has no '{position}' switch")
        passing = position.startswith("pass")
        advice += [Around(a.anchor, lambda call: call()) if passing else a for a in arounds]
    return advice


def named_advice(name: str) -> Sequence[Around]:
    """The `Around`, or the list of them, at `module:NAME`."""
    try:
        found = lookup(name)
    except MissingAnchor as error:
        raise BadInput(f"advice: {error}") from None
    advice = list(found) if isinstance(found, list | tuple) else [found]
    if not all(isinstance(around, Around) for around in advice):
        raise BadInput(f"advice: {name} is neither an Around nor a list of them")
    return advice
