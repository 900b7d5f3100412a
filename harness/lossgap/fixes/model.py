"""A fix, and the names under which fixes are found."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Literal

from lossgap.errors import BadInput, nearest
from lossgap.needs import Need
from lossgap.patching import Around

Presence = Literal["present", "absent", "unknown"]

ENTRY_POINT_GROUP = "lossgap.fixes"


class Defect(Exception):
    """Raised by a probe that has seen the target lack its fix. The message is the evidence."""


@dataclass(frozen=True, kw_only=True)
class Fix:
    """One correction to Megatron.

    `probe` runs in the worker and tells by behaviour whether the target has the fix: it returns
    whether it does, or raises `Defect` with what it saw. `on` gives the fix to a target that lacks
    it, and `off` takes it from one that has it. All of them import Megatron only when called.

    A `proposed` fix is one that upstream does not have: it proves a finding, and `upstream` names
    the report. It needs no probe, since its scenario tells whether the target has the fault.
    """

    name: str
    upstream: str
    probe: Callable[[], bool] | None = None
    on: Sequence[Around] = ()
    off: Sequence[Around] = ()
    needs: Sequence[Need] = ()
    probe_ranks: int = 1
    remedy: str = ""
    proposed: bool = False

    def __post_init__(self) -> None:
        if not (self.probe or self.proposed):
            raise BadInput(f"the fix '{self.name}' needs a probe, unless it is proposed")


def _fixes_in(package: str) -> list[Fix]:
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    return [
        fix
        for module in modules
        if not module.ispkg
        for fix in getattr(importlib.import_module(module.name), "FIXES", ())
    ]


@functools.cache
def fixes_of_findings() -> dict[str, Fix]:
    return {fix.name: fix for fix in _fixes_in("lossgap.fixes.findings")}


@functools.cache
def all_fixes() -> dict[str, Fix]:
    """The built-in upstream fixes, and those that other packages register as entry points."""
    found = _fixes_in("lossgap.fixes")
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            fix = entry.load()
        except Exception as error:
            raise BadInput(f"cannot load the fix at {entry.value}: {error!r}") from error
        if not isinstance(fix, Fix):
            raise BadInput(f"the entry point {entry.value} is not a lossgap.Fix")
        found.append(fix)
    fixes: dict[str, Fix] = {}
    for fix in found:
        if fixes.setdefault(fix.name, fix) is not fix:
            raise BadInput(f"two fixes are named '{fix.name}'")
    return fixes


def find_fix(name: str, where: str = "") -> Fix:
    fixes = all_fixes() if name in all_fixes() else fixes_of_findings() | all_fixes()
    if name not in fixes:
        raise BadInput(f"{where}unknown fix '{name}'. {nearest(name, fixes)}")
    return fixes[name]
