"""Probes and switches, turned from names into code inside a rank."""

from collections.abc import Mapping

from lossgap.fixes.model import Defect, find_fix
from lossgap.launch.protocol import Position
from lossgap.patching import Around, MissingAnchor


def probe(fix: str) -> str | None:
    """None if the target has the fix, or else the evidence that it does not."""
    has_fix = find_fix(fix).probe
    assert has_fix
    try:
        return None if has_fix() else "the probe saw the defect"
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
