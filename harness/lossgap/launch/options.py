"""The flags that a target has, as its own parser describes them."""

from typing import Literal

import msgspec
from msgspec import Struct

from lossgap.errors import BrokenTarget
from lossgap.launch.protocol import Task
from lossgap.launch.session import Session

DESCRIBE = "lossgap.worker.mcore.options:describe"
# Jobs use today's names for these, and the worker translates them.
TRANSLATED = frozenset({"cuda-graph-modules", "hybrid-layer-pattern"})


class Option(Struct, frozen=True, kw_only=True):
    # The first is the usual one.
    names: list[str]
    # Its name in the argument dump, its default as printed there, and what a switch sets it to.
    dest: str
    default: str
    sets: str
    group: str
    takes: Literal["nothing", "one", "several"]
    type: Literal["int", "float", "text"]
    choices: list[str]


def options_of(session: Session, env: dict[str, str] | None = None) -> list[Option]:
    """`env` is that of the tasks to come, which saves importing the target once more."""
    result = session.execute(Task(call=DESCRIBE, env=env or {}, reusable=True), "read the flags")
    result.raise_own_error()
    if result.failure:
        raise BrokenTarget(f"cannot read the flags of {session.target.label}: {result.failure}")
    return msgspec.convert(result.reports[0].value, list[Option])
