"""The verdict on a trace, given its reference."""

import math
import re
from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from lossgap.traces.names import canonical
from lossgap.traces.schema import ALL_KINDS, KINDS, Fingerprint, Noise, Trace, kind_of
from lossgap.verdicts.model import Comparison, Difference, Verdict, diverged
from lossgap.verdicts.tensors.distances import Pair, Value, pairs, stage_of
from lossgap.verdicts.tensors.noise import ROUNDING
from lossgap.verdicts.tensors.scales import Scale, scale_differences, scale_sensitivity, scales

# Without measured noise: a distance under the first number is rounding, and one over the second
# is not. docs/verdicts.md has the measurements.
UNCALIBRATED_LIMITS = {
    "fp32": (1e-4, 1e-3),
    "bf16": (1e-4, 1.0),
    "fp16": (1e-4, 1.0),
    "fp8": (1e-4, 1.0),
}
# A weight in 16 bits moves by a whole rounding step or not at all. A small one can come out the
# same in every calibration run, and differ in the next.
_WEIGHT_ROUNDING = {"bf16": 2.0**-8, "fp8": 2.0**-8, "fp16": 2.0**-11}
_VOCABULARY = re.compile(r"\b(word_embeddings|output_layer)\.")
_ALWAYS_RECORDED = ("grad", "param")


def compare_traces(
    candidate: Trace,
    reference: Trace,
    *,
    noise: Noise | None = None,
    exact: bool = False,
    only: str = "*",
) -> Comparison:
    """With `exact`, any changed bit is a divergence. The noise defaults to the traces' own.

    `only` is a pattern for the names of the values that count.
    """
    noise = noise or reference.noise or candidate.noise
    steps = {step.step for step in candidate.steps} & {step.step for step in reference.steps}

    compared: list[Pair] = []

    def verdict(verdict: Verdict, **evidence: Any) -> Comparison:
        both = (pair for pair in compared if pair.found is not None and pair.expected is not None)
        counts = dict(Counter(_group(pair.name) for pair in both))
        return Comparison(verdict=verdict, steps_compared=len(steps), compared=counts, **evidence)

    for side, trace in (("the run", candidate), ("the reference", reference)):
        if trace.failure:
            reason = f"{side} crashed after {len(trace.steps)} steps"
            return verdict(Verdict.CRASHED, failure=trace.failure, reason=reason)
    compared += (pair for pair in pairs(candidate, reference) if fnmatchcase(pair.name, only))
    # A vocabulary that a layout pads is the same model's, and its extra rows join the softmax.
    padded = [pair for pair in compared if _other_shapes(pair) and _VOCABULARY.search(pair.name)]
    compared = [pair for pair in compared if pair not in padded]
    if reason := _not_comparable(candidate, reference, compared):
        return verdict(Verdict.NOT_COMPARABLE, reason=reason)

    allowed = allowance(noise, exact, candidate.precision, reference.precision)
    same_ranks = candidate.job.get("ranks") == reference.job.get("ranks")
    sensitivity = _sensitivity(compared, allowed)
    differences = _first_of_each_kind(compared, allowed, same_ranks)
    if not exact and only == "*":
        measured = scales(candidate, reference, compared)
        sensitivity |= scale_sensitivity(measured)
        differences = _with_scales(differences, measured)
    if differences:
        notes = [f"the vocabularies differ: {_other_shapes(pair)}" for pair in padded[:1]]
        return diverged(
            verdict(Verdict.DIVERGED, sensitivity=sensitivity, notes=notes), differences
        )
    if padded:
        return verdict(Verdict.NOT_COMPARABLE, reason=_other_shapes(padded[0]))
    if reason := _unseen(candidate, reference, compared, every_kind=only == "*"):
        return verdict(Verdict.INCONCLUSIVE, reason=reason, sensitivity=sensitivity)
    changed = [pair for pair in compared if not pair.identical]
    if not changed:
        return verdict(Verdict.IDENTICAL, sensitivity=dict.fromkeys(sensitivity, 0.0))
    used = max(pair.distance / allowed(pair) for pair in changed)
    farthest = max(changed, key=lambda pair: pair.distance)
    if not noise and farthest.distance > UNCALIBRATED_LIMITS["fp32"][0]:
        reason = (
            f"{farthest.name} differs by {farthest.distance:.1e} at step {farthest.step}, and "
            "neither trace holds measured noise; record one with --calibrate"
        )
        return verdict(Verdict.INCONCLUSIVE, reason=reason, sensitivity=sensitivity)
    return verdict(Verdict.WITHIN_NOISE, sensitivity=sensitivity, band_used=round(used, 3))


def allowance(noise: Noise | None, exact: bool, *precisions: str) -> Callable[[Pair], float]:
    """The distance that each value may have."""
    assumed = max(UNCALIBRATED_LIMITS.get(precision, (0, 1.0))[1] for precision in precisions)
    weight_rounding = max(_WEIGHT_ROUNDING.get(precision, 0.0) for precision in precisions)
    place = {step: index for index, step in enumerate(noise.steps)} if noise else {}
    rows = {canonical(name): row for name, row in noise.scales.items()} if noise else {}

    def allowed(pair: Pair) -> float:
        if exact or kind_of(pair.name) == "batch":
            return 0.0
        if noise is None:
            return assumed
        row = noise.scales.get(pair.name) or rows.get(canonical(pair.name))
        scale = row[place[pair.step]] if row and pair.step in place else ROUNDING
        return max(noise.threshold * scale, weight_rounding if kind_of(pair.name) == "param" else 0)

    return allowed


def _not_comparable(candidate: Trace, reference: Trace, compared: list[Pair]) -> str:
    if not any(pair.found is not None and pair.expected is not None for pair in compared):
        return "the traces have no step and value in common"
    if (candidate.golden or reference.golden) and candidate.job_hash != reference.job_hash:
        return "the golden was made for another job"
    if candidate.fingerprint_version != reference.fingerprint_version:
        return "the traces use different versions of the fingerprint"
    return next(filter(None, map(_other_shapes, compared)), "")


def _other_shapes(pair: Pair) -> str:
    match pair.found, pair.expected:
        case Fingerprint(shape=found), Fingerprint(shape=expected) if found != expected:
            return f"{pair.name} has the shapes {found} and {expected}"
    return ""


def _first_of_each_kind(
    compared: list[Pair], allowed: Callable[[Pair], float], same_ranks: bool
) -> list[Difference]:
    firsts: dict[str, Difference] = {}
    for pair in compared:
        kind = _reported_as(pair.name)
        if kind not in firsts and (difference := _difference(pair, allowed(pair), same_ranks)):
            firsts[kind] = difference
    return list(firsts.values())


def _with_scales(differences: list[Difference], measured: list[Scale]) -> list[Difference]:
    """Still the first of each kind, in the order in which they arose."""
    firsts: dict[str, Difference] = {}
    both = [*differences, *scale_differences(measured)]
    for each in sorted(both, key=lambda each: (each.step, stage_of(each.name))):
        firsts.setdefault(_reported_as(each.name), each)
    return list(firsts.values())


def _reported_as(name: str) -> str:
    """Only the first difference under each of these is reported."""
    return name if kind_of(name) == "buffer" else _group(name)


def _difference(pair: Pair, allowed: float, same_ranks: bool) -> Difference | None:
    found, expected = pair.found, pair.expected
    if found is None or expected is None or pair.finite == (False, False):
        return None
    distance, note, rank = pair.distance, "", None
    outside = distance > allowed or (allowed == 0 and not pair.identical)
    if not all(pair.finite):
        outside, distance, note = True, math.inf, "NaN or infinity on one side only"
    if isinstance(found, Fingerprint) and isinstance(expected, Fingerprint):
        if same_ranks:
            changed = (
                r for r, share in found.shares.items() if expected.shares.get(r, share) != share
            )
            rank = min(changed, default=None)
        if not outside and found.strays and not expected.strays:
            outside, rank, note = (
                True,
                found.strays[0],
                "this rank's copy differs from the main copy",
            )
    if not outside:
        return None
    return Difference(
        step=pair.step,
        name=pair.name,
        distance=distance,
        allowed=allowed,
        rank=rank,
        found=_shown(found, expected),
        expected=_shown(expected, found),
        note=note,
    )


def _shown(value: Value, other: Value) -> list[float]:
    if not isinstance(value, Fingerprint):
        return [value]
    return value.values if value.values and getattr(other, "values", None) else [value.norm]


def _unseen(candidate: Trace, reference: Trace, compared: list[Pair], every_kind: bool) -> str:
    """What could not be compared, and so must not pass."""
    for pair in compared:
        if pair.found is None or pair.expected is None:
            side = "the run" if pair.found is None else "the reference"
            return f"{side} lacks {pair.name} at step {pair.step}"
        if not any(pair.finite):
            return f"{pair.name} is NaN or infinite on both sides at step {pair.step}"
    if lone := {step.step for step in candidate.steps} ^ {step.step for step in reference.steps}:
        return f"only one of the traces has step {min(lone)}"
    kinds = {kind_of(pair.name) for pair in compared}
    return _tensors_unseen(candidate, reference, kinds) if every_kind else ""


def _tensors_unseen(candidate: Trace, reference: Trace, compared: set[str]) -> str:
    """Sides may differ in how often they look, and in kinds that not every job can record."""
    sides = {"the run": candidate, "the reference": reference}
    looked = {side: {s.step for s in trace.steps if s.tensors} for side, trace in sides.items()}
    if not any(looked.values()):
        return ""
    for side, trace in sides.items():
        if not looked[side]:
            return f"{side} has no tensors, so only the metrics were compared"
        always = {1, 2, *([trace.steps[-1].step] if trace.golden else [])}
        if lacking := (always & set().union(*looked.values())) - looked[side]:
            return f"{side} has no tensors at step {min(lacking)}"
    if not compared & set(KINDS):
        return "the traces have tensors, but none of the same step and kind"
    for kind in _ALWAYS_RECORDED:
        if kind in {*candidate.kinds, *reference.kinds} - compared:
            return f"no {kind}/ tensor could be compared"
    return ""


def _group(name: str) -> str:
    return kind_of(name) if kind_of(name) in ALL_KINDS else name


def _sensitivity(compared: list[Pair], allowed: Callable[[Pair], float]) -> dict[str, float]:
    """An error of this size in any value of the kind, from the start, would have been caught."""
    tightest: dict[str, float] = {}
    for pair in (p for p in compared if p.found is not None and p.expected is not None):
        tightest[pair.name] = min(tightest.get(pair.name, math.inf), allowed(pair))
    widest: dict[str, float] = {}
    for name, band in tightest.items():
        widest[_group(name)] = max(widest.get(_group(name), 0.0), float(f"{band:.2g}"))
    return widest
