"""Whether a change comes again. One that a race brings now and then has no hunk to blame."""

from dataclasses import dataclass
from itertools import combinations

from lossgap.diffing.outcomes import Pair
from lossgap.diffing.results import JobResult
from lossgap.traces.schema import Trace
from lossgap.verdicts.tensors.distances import pairs

_RERUNS_OF_A_NAN, _MOST_RERUNS = 4, 10
# Runs are alike within this share of the change. Kernels that only round otherwise stay inside.
_ALIKE = 0.05
# A change that is not twice the gap between one target's own runs says nothing.
_SCATTERED = 0.5


@dataclass(frozen=True)
class Strays:
    """Which targets have runs that go wrong by chance, and two runs that agree, if any did."""

    on_base: bool
    on_head: bool
    agreeing: Pair | None = None


def strays_of(pair: Pair, result: JobResult) -> Strays | None:
    """None if the change is steady, which mostly takes one more run of each side to see."""
    assert result.base
    assert result.head
    gap = min(_distance(result.head, result.base), 1.0)

    def alike(one: Trace, other: Trace) -> bool:
        return _distance(one, other) <= _ALIKE * gap

    # Memory that is read too late often holds a NaN twice running.
    has_nan = result.base.first_nonfinite() or result.head.first_nonfinite()
    bases, heads, agreeing = [result.base], [result.head], None
    for number in range(1, _MOST_RERUNS + 1):
        rerun = pair.again()
        bases.append(base := rerun.base.trace)
        heads.append(head := rerun.head.trace)
        repeated = all(alike(runs[0], each) for runs in (bases, heads) for each in runs)
        if repeated and number == (_RERUNS_OF_A_NAN if has_nan else 1):
            return None
        if not agreeing and not _is_broken(base) and alike(head, base):
            agreeing = rerun
        if agreeing:
            usual = agreeing.base.trace
            on_base, on_head = (not all(alike(t, usual) for t in runs) for runs in (bases, heads))
        else:
            # A race may strike in nearly every run. On one side alone, it is a steady change.
            on_base = on_head = min(_scatter(bases), _scatter(heads)) > _SCATTERED * gap
        if on_base and on_head:
            break
    return Strays(on_base, on_head, agreeing) if on_base or on_head else None


def _scatter(runs: list[Trace]) -> float:
    return max(_distance(one, other) for one, other in combinations(runs, 2))


def _is_broken(trace: Trace) -> bool:
    return bool(trace.failure or trace.first_nonfinite())


def _distance(one: Trace, other: Trace) -> float:
    if _is_broken(one) or _is_broken(other):
        return float(_is_broken(one) != _is_broken(other))
    return max((pair.distance for pair in pairs(one, other)), default=0.0)
