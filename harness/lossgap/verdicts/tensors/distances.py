"""How far apart two traces are, value by value, in the order in which training computes them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from lossgap.traces.names import canonical
from lossgap.traces.schema import ALL_KINDS, GRAD_NORM, Fingerprint, Step, Trace, kind_of

Value = float | Fingerprint


@dataclass(frozen=True)
class Pair:
    """One value of one step in both traces; None where a trace should have it and does not."""

    step: int
    name: str
    found: Value | None
    expected: Value | None

    @property
    def finite(self) -> tuple[bool, bool]:
        return _finite(self.found), _finite(self.expected)

    @property
    def identical(self) -> bool:
        if isinstance(self.found, Fingerprint) and isinstance(self.expected, Fingerprint):
            return self.found.digest == self.expected.digest and self.distance < 1e-8
        return self.found == self.expected

    @property
    def distance(self) -> float:
        """The L2 distance, relative to the larger norm."""
        found, expected = self.found, self.expected
        if isinstance(found, Fingerprint) and isinstance(expected, Fingerprint):
            sketched = math.dist(found.sketch, expected.sketch) / math.sqrt(len(found.sketch))
            gap = max(sketched, abs(found.norm - expected.norm))
            size = max(found.norm, expected.norm)
        elif isinstance(found, float | int) and isinstance(expected, float | int):
            gap, size = abs(found - expected), max(abs(found), abs(expected))
        else:
            return math.inf
        return gap / size if size else 0.0


def pairs(candidate: Trace, reference: Trace) -> Iterator[Pair]:
    kinds = set(candidate.kinds) & set(reference.kinds)
    # That evaluating leaves training alone is shown against a job that does not evaluate.
    one_evaluates = {_evaluates(candidate), _evaluates(reference)} == {True, False}
    candidate_steps = {step.step: step for step in candidate.steps}
    for expected in reference.steps:
        if found := candidate_steps.get(expected.step):
            # A golden keeps the tensors of only a few steps.
            looked_at = kinds if found.tensors and expected.tensors else set()
            left, right = _values(found, looked_at), _values(expected, looked_at)
            if reference.job.get("engine") == "transformers":
                # A release may log more than the reference has a definition for.
                left = {k: v for k, v in left.items() if k in right or not k.startswith("logged ")}
            for key, (name, _) in sorted(
                (right | left).items(), key=lambda item: stage_of(item[0])
            ):
                values = (side[key][1] if key in side else None for side in (left, right))
                if not (one_evaluates and name.endswith(" validation")):
                    yield Pair(expected.step, name, *values)


def _evaluates(trace: Trace) -> bool | None:
    """By its job's flags; None for a trace that is no job's."""
    flags = trace.job.get("flags")
    return bool(flags.get("eval-iters") or flags.get("full-validation")) if flags else None


def _values(step: Step, kinds: set[str]) -> dict[str, tuple[str, Value]]:
    tensors = {name: tensor for name, tensor in step.tensors.items() if kind_of(name) in kinds}
    values: dict[str, Value] = {**step.metrics, **tensors}
    matched = {canonical(name): (name, value) for name, value in values.items()}
    # A model that has both forms of a norm keeps both.
    return matched if len(matched) == len(values) else {n: (n, v) for n, v in values.items()}


def stage_of(name: str) -> float:
    kind = kind_of(name)
    if kind in ALL_KINDS:
        return ALL_KINDS.index("activation" if kind == "routing" else kind)
    if name.endswith("validation"):
        return len(ALL_KINDS)
    return ALL_KINDS.index("grad") + (0.5 if name == GRAD_NORM else -0.5)


def _finite(value: Value | None) -> bool:
    if isinstance(value, Fingerprint):
        return not value.nonfinite
    return value is None or math.isfinite(value)
