"""Goldens: a scenario's reviewed trace on one platform, with the noise measured around it."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from lossgap.errors import BadInput
from lossgap.scenarios.schema import Scenario
from lossgap.traces.schema import LOSS, GoldenOf, Noise, Platform, Trace, kind_of
from lossgap.traces.storage import load_trace


def golden_path(scenario: Scenario, family: str) -> Path:
    """`golden/` beside a folder named `scenarios`, and inside any other."""
    folder = scenario.path.parent
    home = folder.parent if folder.name == "scenarios" else folder
    return home / "golden" / f"{scenario.name}.{family}.json"


def families_of(scenario: Scenario) -> list[str]:
    """The platforms for which the scenario has a golden."""
    files = golden_path(scenario, "any").parent.glob("*.*.json")
    parts = [file.stem.rpartition(".") for file in sorted(files)]
    return [family for name, _, family in parts if name == scenario.name]


def load_golden(scenario: Scenario, family: str) -> Trace | None:
    path = golden_path(scenario, family)
    if scenario.job is None or not path.exists():
        return None
    golden = load_trace(path)
    problem = unfit_reason(golden)
    if not problem and (golden.job_hash, golden.golden) != (scenario.job.hash(), _origin(scenario)):
        problem = "it was made for another job"
    if problem:
        raise BadInput(
            f"{path}: refused as a golden: {problem}. "
            f"To record it again: lossgap golden update {scenario.path}"
        )
    return golden


def unfit_reason(trace: Trace) -> str | None:
    if trace.failure:
        return f"its job crashed ({trace.failure})"
    if not trace.curve(LOSS):
        return "it holds no loss"
    if broken := trace.first_nonfinite():
        return f"{broken[1]} is NaN or infinite at step {broken[0]}"
    if trace.noise is None:
        return "it holds no measured noise"
    return None


def make_golden(scenario: Scenario, trace: Trace, noise: Noise) -> Trace:
    """Small enough to review: every metric, but the tensors of only three steps."""
    kinds = [kind for kind in trace.kinds if kind != "optimizer"]
    kept = {step.step for step in (*trace.steps[:2], *trace.steps[-1:])}
    steps = [
        replace(
            step,
            tensors={
                name: replace(tensor, shares={})
                for name, tensor in step.tensors.items()
                if step.step in kept and kind_of(name) in kinds
            },
        )
        for step in trace.steps
    ]
    return replace(trace, steps=steps, kinds=kinds, noise=noise, golden=_origin(scenario))


def platform_difference(golden: Trace, here: Platform) -> str:
    """Why the golden is only advisory here; empty on its own platform."""
    made_on = golden.provenance.platform if golden.provenance else None
    if made_on is None:
        return "the golden does not say where it was made"
    theirs, ours = msgspec.structs.asdict(made_on), msgspec.structs.asdict(here)
    changes = [
        f"{key} {theirs[key]} (here {ours[key]})" for key in ours if theirs[key] != ours[key]
    ]
    return f"the golden was made with {', '.join(changes)}" if changes else ""


def _origin(scenario: Scenario) -> GoldenOf:
    reference = scenario.reference or scenario.job
    return GoldenOf(reference_hash=reference.hash() if reference else "")
