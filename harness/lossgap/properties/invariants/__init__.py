"""Invariants: small functions over plain lists that yield where, and how, they are broken.

An invariant's parameters name the facts that it reads. Reproducers copy its source, so it uses
only the standard library and other functions of this package.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lossgap.errors import ExitCode, LossgapError

Breaches = Iterator[tuple[int, str]]
Invariant = Callable[..., Breaches]


class InvariantError(LossgapError, AssertionError):
    """`invariant` is broken at `index`; `detail` says what the index counts and what is there."""

    exit_code = ExitCode.FINDING

    def __init__(self, invariant: str, index: int, detail: str) -> None:
        super().__init__(invariant, index, detail)
        self.invariant, self.index, self.detail = invariant, index, detail

    def __str__(self) -> str:
        return f"{self.invariant} is broken at index {self.index}: {self.detail}"


@functools.cache
def facts_read(invariant: Invariant) -> tuple[str, ...]:
    return tuple(inspect.signature(invariant).parameters)


def enforce(invariant: Invariant, facts: Mapping[str, Any]) -> bool:
    """Raise at the first breach. False if a fact is missing, so that nothing was judged."""
    names = facts_read(invariant)
    if not all(name in facts for name in names):
        return False
    for index, detail in invariant(*(facts[name] for name in names)):
        raise InvariantError(invariant.__name__, index, detail)
    return True
