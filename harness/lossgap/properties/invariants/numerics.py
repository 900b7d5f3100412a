"""Two ways to compute one thing. `errors` maps a tensor to its error in each document or row."""

from lossgap.properties.invariants import Breaches


def outputs_agree(errors: dict[str, list[float]], tolerance: float) -> Breaches:
    for name, found in errors.items():
        for index, error in enumerate(found):
            if not name.startswith("gradient") and not error <= tolerance:
                yield index, f"{name} is off by {error:.3g}, and {tolerance} is allowed"


def gradients_agree(errors: dict[str, list[float]], tolerance: float) -> Breaches:
    for name, found in errors.items():
        for index, error in enumerate(found):
            if name.startswith("gradient") and not error <= tolerance:
                yield index, f"{name} is off by {error:.3g}, and {tolerance} is allowed"
