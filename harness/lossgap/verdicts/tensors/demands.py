"""What a scenario may demand of a run, beyond agreeing with its reference."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from lossgap.jobs.schema import Positive, Strict

# In the order in which a step can break them.
Invariant = Literal[
    "initialised",
    "reload",
    "samples",
    "dtypes",
    "causality",
    "gradient",
    "replicas",
    "norm",
    "zeros",
    "hyperparameters",
    "moves",
    "update",
    "cast",
    "replay",
]
INVARIANTS: tuple[Invariant, ...] = get_args(Invariant)


class MetricValue(Strict, frozen=True, kw_only=True):
    name: str
    value: float
    # By default, every step that has the metric.
    steps: tuple[Positive, ...] = ()
    # Relative to `value`, or absolute where that is 0.
    tolerance: Annotated[float, Meta(ge=0)] = 1e-6


class Demands(Strict, frozen=True, kw_only=True):
    # `false` waives one. All are on by default, but a replay costs a run: see `judge`.
    invariants: dict[Invariant, bool] = {}
    metrics: tuple[MetricValue, ...] = ()
    # A pattern of names: some such value has to differ from the reference's by more than noise.
    must_differ: str | None = None
