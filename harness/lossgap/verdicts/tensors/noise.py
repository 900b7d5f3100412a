"""The noise band, measured from reruns whose initial weights are one rounding step off."""

import math
from collections import defaultdict
from collections.abc import Sequence

from lossgap.errors import LossgapError
from lossgap.traces.schema import Noise, Trace, kind_of
from lossgap.verdicts.tensors.distances import Pair, pairs

CALIBRATION_RUNS = 8
ROUNDING = 2.0**-23
_SAFETY = 2.0
# One run's rare event would make the leave-one-out score, and so the band, almost unbounded.
_HIGHEST_THRESHOLD = 25.0
_LOWEST_THRESHOLD = 4.0

# For each value's name, its distance at each step.
_Distances = dict[str, dict[int, float]]


class BrokenReference(LossgapError):
    """A run from which the band would come has crashed, or has a NaN."""


def measure_noise(reference: Trace, reruns: Sequence[Trace]) -> Noise:
    """Scales are root mean squares; the threshold is twice the worst leave-one-out score."""
    for rerun in (reference, *reruns):
        if problem := rerun.failure or rerun.first_nonfinite():
            raise BrokenReference(f"cannot measure noise: a run of the reference broke ({problem})")
    runs = _without_rare_flips([list(pairs(rerun, reference)) for rerun in reruns])
    steps = [step.step for step in reference.steps]
    worst = max(
        _score(run, _scales(runs[:left_out] + runs[left_out + 1 :], steps), steps)
        for left_out, run in enumerate(runs)
    )
    threshold = min(max(_SAFETY * worst, _LOWEST_THRESHOLD), _HIGHEST_THRESHOLD)
    scales = {name: [float(f"{s:.2g}") for s in row] for name, row in _scales(runs, steps).items()}
    return Noise(runs=len(runs), threshold=round(threshold, 1), steps=steps, scales=scales)


def _without_rare_flips(runs: list[list[Pair]]) -> list[_Distances]:
    """Where few runs ever send a token to another expert, drop each from its flip on.

    One flip moves gradients 10,000 times as far as fp32 rounding does, and would blind the band.
    """
    flips = [
        min((p.step for p in run if kind_of(p.name) == "routing" and p.distance), default=math.inf)
        for run in runs
    ]
    rare = 4 * sum(map(math.isfinite, flips)) <= len(runs)
    kept: list[_Distances] = []
    for run, flip in zip(runs, flips, strict=True):
        kept.append(defaultdict(dict))
        for pair in run:
            if not rare or pair.step < flip:
                kept[-1][pair.name][pair.step] = pair.distance
    return kept


def _scales(runs: list[_Distances], steps: list[int]) -> dict[str, list[float]]:
    scales = {}
    for name in dict.fromkeys(name for run in runs for name in run):
        row, scale = [], ROUNDING
        for step in steps:
            if seen := [run[name][step] for run in runs if step in run.get(name, ())]:
                # Rounding differences do not heal, so a later dip in a scale is luck.
                scale = max(scale, math.sqrt(math.fsum(d * d for d in seen) / len(seen)))
            row.append(scale)
        scales[name] = row
    return scales


def _score(run: _Distances, scales: dict[str, list[float]], steps: list[int]) -> float:
    place = {step: index for index, step in enumerate(steps)}
    ratios = (
        distance / scales[name][place[step]]
        for name, row in run.items()
        if name in scales
        for step, distance in row.items()
    )
    return max(ratios, default=0.0)
