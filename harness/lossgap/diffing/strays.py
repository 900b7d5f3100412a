"""Whether a change comes again. One that a race brings now and then has no hunk to blame."""

from dataclasses import dataclass

from lossgap.diffing.outcomes import Pair
from lossgap.diffing.results import JobResult
from lossgap.traces.schema import Trace
from lossgap.verdicts.tensors.distances import pairs

# To find two runs that agree, and then to see whether both targets have the race.
_RERUNS_TO_AGREE, _MOST_RERUNS = 4, 10
# Runs are alike within this share of the change. Kernels that only round otherwise stay inside.
_ALIKE = 0.05


@dataclass(frozen=True)
class Strays:
    """Which targets have runs that leave the value on which both agree at other times."""

    on_base: bool
    on_head: bool
    agreeing: Pair


def strays_of(pair: Pair, result: JobResult) -> Strays | None:
    """None if the change is steady, which takes one more run of each side to see."""
    assert result.base
    assert result.head
    limit = _ALIKE * min(_distance(result.head, result.base), 1.0)

    def alike(one: Trace, other: Trace) -> bool:
        return _distance(one, other) <= limit

    bases, heads, agreeing = [result.base], [result.head], None
    for number in range(1, _MOST_RERUNS + 1):
        rerun = pair.again()
        bases.append(base := rerun.base.trace)
        heads.append(head := rerun.head.trace)
        if number == 1 and alike(base, result.base) and alike(head, result.head):
            return None
        if not agreeing and not _is_broken(base) and alike(head, base):
            agreeing = rerun
        if agreeing:
            usual = agreeing.base.trace
            on_base, on_head = (not all(alike(t, usual) for t in runs) for runs in (bases, heads))
            if on_base and on_head:
                break
        elif number == _RERUNS_TO_AGREE:
            return None
    return Strays(on_base, on_head, agreeing) if agreeing and (on_base or on_head) else None


def _is_broken(trace: Trace) -> bool:
    return bool(trace.failure or trace.first_nonfinite())


def _distance(one: Trace, other: Trace) -> float:
    if _is_broken(one) or _is_broken(other):
        return float(_is_broken(one) != _is_broken(other))
    return max((pair.distance for pair in pairs(one, other)), default=0.0)
