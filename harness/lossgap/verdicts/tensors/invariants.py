"""What must hold of any one run. The ranks check most of it; what needs whole tensors is here."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from lossgap.traces.names import canonical
from lossgap.traces.schema import (
    GRAD_NORM,
    LOADED,
    SAVED,
    USED,
    ZEROS,
    Fingerprint,
    Step,
    Trace,
    kind_of,
)
from lossgap.verdicts.model import Comparison, Difference, Verdict, diverged
from lossgap.verdicts.tensors.demands import INVARIANTS, Demands, MetricValue
from lossgap.verdicts.tensors.distances import Pair

COUNTED_AS = "invariant/"
# Megatron sums the squares in fp32.
_NORM_ROUNDING = 1e-4
# A fingerprint keeps ten digits of a norm.
_COUNT_ROUNDING = 2e-9
_REPLICATED = ("grad", "optimizer", "param")


@dataclass
class Audit:
    """The invariants of one run: how often each was checked, and the first breach of each."""

    counts: Counter[str] = field(default_factory=Counter)
    unchecked: dict[str, str] = field(default_factory=dict)
    breaches: dict[str, Difference] = field(default_factory=dict)

    def breach(self, invariant: str, step: int, name: str, note: str, **evidence: Any) -> None:
        evidence = {"distance": 1.0, "allowed": 0.0} | evidence
        breach = Difference(step=step, name=name, note=note, invariant=invariant, **evidence)
        self.breaches.setdefault(invariant, breach)

    def require(
        self, invariant: str, holds: bool, step: int, name: str, note: str, **evidence: Any
    ) -> None:
        self.counts[invariant] += 1
        if not holds:
            self.breach(invariant, step, name, note, **evidence)


def audit(trace: Trace, demands: Demands | None = None) -> Audit:
    """A trace that holds no checks, such as a golden or another trainer's, has no invariants."""
    found, demands = Audit(), demands or Demands()
    if any(step.checks for step in trace.steps):
        for before, step in zip([None, *trace.steps], trace.steps, strict=False):
            _checks_of_the_ranks(step, found)
            _replicas(step, found)
            _norm(step, found)
            _zeros(step, found)
            _reload(before, step, found)
        if not trace.failure:
            _gradients(trace, found)
    elif trace.job.get("tensors_every") == 0:
        found.unchecked["all"] = "the job records no tensors"
    for waived in (name for name, wanted in demands.invariants.items() if not wanted):
        found.breaches.pop(waived, None)
        found.counts.pop(waived, None)
        found.unchecked[waived] = "the scenario waives it"
    for metric in () if trace.failure else demands.metrics:
        _metric(trace, metric, found)
    return found


def audited(trace: Trace, demands: Demands | None = None) -> Comparison:
    """The verdict on a run that has no reference."""
    found, steps = audit(trace, demands), len(trace.steps)
    alone = Comparison(verdict=Verdict.AS_REQUIRED, steps_compared=steps)
    if trace.failure:
        reason = f"the run crashed after {steps} steps"
        alone = replace(alone, verdict=Verdict.CRASHED, failure=trace.failure, reason=reason)
    elif broken := trace.first_nonfinite():
        reason = f"{broken[1]} is NaN or infinite at step {broken[0]}"
        alone = replace(alone, verdict=Verdict.INCONCLUSIVE, reason=reason)
    elif not +found.counts:
        alone = replace(alone, verdict=Verdict.INCONCLUSIVE, reason="nothing could be checked")
    return with_audit(alone, found)


def audit_replay(replayed: Comparison) -> Audit:
    """From the exact comparison of a run with a second run of the same job."""
    found = Audit(Counter(replay=sum(replayed.compared.values())))
    if replayed.failure:
        note = f"the same job crashed when it ran again: {replayed.failure}"
        found.breach("replay", replayed.steps_compared + 1, replayed.failure.error, note)
    for first in replayed.differences[:1]:
        note = "it had other bits when the same job ran again"
        found.breach(
            "replay", first.step, first.name, note, distance=first.distance, rank=first.rank
        )
    return found


def with_audit(comparison: Comparison, audited: Audit, side: str = "") -> Comparison:
    """A breach is a divergence. Within a step it stands after the differences between the runs."""
    order = [*INVARIANTS, *audited.counts, *audited.breaches].index
    compared = Counter(comparison.compared)
    compared.update({COUNTED_AS + n: audited.counts[n] for n in sorted(+audited.counts, key=order)})
    known = {(each.invariant, each.name) for each in comparison.differences}
    breaches = [
        replace(breach, note=f"in {side}, {breach.note}") if side else breach
        for name in sorted(audited.breaches, key=order)
        if (name, (breach := audited.breaches[name]).name) not in known
    ]
    unchecked = {
        name: f"in {side}, {why}" if side else why for name, why in audited.unchecked.items()
    }
    comparison = replace(
        comparison,
        compared=dict(compared),
        unchecked=unchecked | comparison.unchecked,
        differences=sorted([*comparison.differences, *breaches], key=lambda each: each.step),
    )
    if not breaches or comparison.verdict in (Verdict.CRASHED, Verdict.NOT_COMPARABLE):
        return comparison
    return diverged(comparison, comparison.differences)


def _checks_of_the_ranks(step: Step, found: Audit) -> None:
    for invariant, check in step.checks.items():
        found.counts[invariant] += check.count
        if check.unchecked:
            found.unchecked.setdefault(invariant, check.unchecked)
        if check.broken:
            evidence = {"distance": check.error, "allowed": check.allowed, "rank": check.rank}
            found.breach(invariant, step.step, check.broken, check.note, **evidence)


def _replicas(step: Step, found: Audit) -> None:
    for name, tensor in (_snapshot(step, USED) | step.tensors).items():
        # Other buffers may hold a rank's own counts.
        replicated = kind_of(name) in _REPLICATED or name.endswith(".expert_bias")
        used = step.snapshots.get(f"{USED}/{name}", tensor)
        if replicated and max(tensor.copies, used.copies) > 1 and not tensor.nonfinite:
            strays = tensor.strays or used.strays
            note = "this rank's copy differs from the main copy"
            found.require("replicas", not strays, step.step, name, note, rank=min(strays or [0]))


def _norm(step: Step, found: Audit) -> None:
    gradients = list(_gradients_of(step).values())
    logged, check = step.metrics.get(GRAD_NORM), step.checks.get("norm")
    if logged is None or not gradients or (check and check.unchecked):
        return
    if not any(gradient.nonfinite for gradient in gradients):
        norm = math.hypot(*(gradient.norm for gradient in gradients)) / step.loss_scale
        distance = Pair(step.step, GRAD_NORM, logged, norm).distance
        note = f"{logged:.9g} is logged, but the gradients have the norm {norm:.9g}"
        holds = math.isfinite(logged) and distance <= _NORM_ROUNDING
        evidence = {"distance": distance, "allowed": _NORM_ROUNDING}
        found.require("norm", holds, step.step, GRAD_NORM, note, **evidence)


def _zeros(step: Step, found: Audit) -> None:
    marks = _snapshot(step, ZEROS).values()
    if step.zeros is not None and marks:
        counted = sum(round(mark.norm**2) for mark in marks)
        note = f"{step.zeros} are logged, but the gradients have {counted} zeros"
        distance = abs(step.zeros - counted) / max(counted, 1)
        holds = distance <= _COUNT_ROUNDING
        evidence = {"distance": distance, "allowed": _COUNT_ROUNDING}
        found.require("zeros", holds, step.step, "num zeros", note, **evidence)


def _reload(before: Step | None, step: Step, found: Audit) -> None:
    loaded = {canonical(name): tensor for name, tensor in _snapshot(step, LOADED).items()}
    if not (before and loaded):
        return
    for name, saved in _snapshot(before, SAVED).items():
        if back := loaded.get(canonical(name)):
            pair = Pair(step.step, name, back, saved)
            note = f"it was saved with the norm {saved.norm:.9g}, and loaded with {back.norm:.9g}"
            strays = [] if saved.strays else back.strays
            if pair.identical and strays:
                note = "this rank loaded another copy than the main one"
            evidence = {"distance": pair.distance, "rank": min(strays, default=None)}
            found.require(
                "reload", pair.identical and not strays, step.step, name, note, **evidence
            )
        elif kind_of(name) == "optimizer" and saved.norm:
            found.require("reload", False, step.step, name, "it was saved, and not loaded")


def _gradients(trace: Trace, found: Audit) -> None:
    """One step may leave a parameter out, as when no token chooses an expert; a run may not."""
    reached: dict[str, bool] = {}
    for step in trace.steps:
        for name, gradient in _gradients_of(step).items():
            if name.partition("/")[2] in step.idle:
                found.unchecked["gradient"] = "a loss has the weight 0, and trains nothing"
            else:
                reached[name] = reached.get(name, False) or bool(
                    gradient.norm or gradient.nonfinite
                )
    for name, ever in reached.items():
        found.require("gradient", ever, trace.steps[-1].step, name, "it was zero in every step")


def _metric(trace: Trace, metric: MetricValue, found: Audit) -> None:
    curve = trace.curve(metric.name)
    for step in metric.steps or curve or [trace.steps[-1].step]:
        if step not in curve:
            has = ", ".join(dict.fromkeys(name for each in trace.steps for name in each.metrics))
            note = f"the run has no such value at this step; its metrics are {has}"
            found.require("metrics", False, step, metric.name, note)
        else:
            distance = abs(curve[step] - metric.value) / (abs(metric.value) or 1)
            note = f"it is {curve[step]:.9g}; the scenario asks for {metric.value:.9g}"
            evidence = {"distance": distance, "allowed": metric.tolerance}
            found.require(
                "metrics", distance <= metric.tolerance, step, metric.name, note, **evidence
            )


def _gradients_of(step: Step) -> dict[str, Fingerprint]:
    return {name: tensor for name, tensor in step.tensors.items() if kind_of(name) == "grad"}


def _snapshot(step: Step, moment: str) -> dict[str, Fingerprint]:
    named = (name.partition("/") for name in step.snapshots)
    return {name: step.snapshots[f"{at}/{name}"] for at, _, name in named if at == moment}
