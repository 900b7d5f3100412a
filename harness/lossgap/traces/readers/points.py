"""From points in the order in which they were written to a curve."""

import re
from collections.abc import Iterable

import numpy as np

from lossgap.errors import BadInput
from lossgap.traces.curves import Floats, Ints, RunCurves

MAX_POINTS = 10_000_000
MAX_STEP = 10**15

_NUMBER = re.compile(r"[-+]?(\d*)\.?(\d*)(?:[eE]([-+]?\d{1,3}))?")


def check_count(count: int, where: str) -> None:
    if count > MAX_POINTS:
        raise BadInput(f"{where}: more than the limit of {MAX_POINTS:,} steps")


def latest(steps: Ints) -> Ints:
    """The place of each step's last point, by rising step: a restart replaces what it repeats."""
    if (steps[1:] > steps[:-1]).all():
        return np.arange(len(steps))
    order = np.argsort(steps, kind="stable")
    ordered = steps[order]
    last: Ints = order[np.append(ordered[1:] != ordered[:-1], True)[: len(order)]]
    return last


def note_restarts(run: RunCurves, steps: Ints, losses: Floats) -> None:
    """A run restarted where its steps go back, or where one step has two different losses."""
    kept = np.zeros(len(steps), np.bool_)
    kept[latest(steps)] = True
    if kept.all():
        return
    changed = (losses[1:] != losses[:-1]) & ~(np.isnan(losses[1:]) & np.isnan(losses[:-1]))
    back = (steps[1:] < steps[:-1]) | ((steps[1:] == steps[:-1]) & changed)
    if restarts := np.unique(steps[1:][back]).tolist():
        run.resumes = sorted({*run.resumes, *restarts})
        run.notes.append(f"restarts at step {listed(restarts)}; the later values are used")
    healed = np.setdiff1d(steps[~np.isfinite(losses)], steps[kept & ~np.isfinite(losses)])
    if len(healed):
        run.doubts.append(f"had a NaN loss at step {healed[0]}, which a restart replaced")


def listed(steps: list[int]) -> str:
    return ", ".join(map(str, steps[:5])) + (", ..." if len(steps) > 5 else "")


def printed_precision(tokens: Iterable[str]) -> tuple[int | None, int | None]:
    """The most decimals and the most significant digits among numbers as they were printed."""
    decimals, digits = [], []
    for token in tokens:
        if (match := _NUMBER.fullmatch(token)) and (shown := (match[1] + match[2]).lstrip("0")):
            decimals.append(len(match[2]) - int(match[3] or 0))
            digits.append(len(shown))
    if not digits:
        return None, None
    # Round numbers such as 2.5 or 1e-4 say nothing about how the file rounds.
    return max(*decimals, 2), max(*digits, 3)
