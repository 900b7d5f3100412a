"""What separates two jobs, as single changes that can be applied in any selection."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from lossgap.jobs.schema import Flags, Job

_GROUPS = ("flags", "data", "env", "arguments")


@dataclass(frozen=True)
class Change:
    """`group` is one of `_GROUPS`, or empty for the job's own keys. None is not set."""

    group: str
    name: str
    before: Any
    after: Any

    @property
    def key(self) -> str:
        return self.name if self.group in ("", "flags") else f"{self.group}.{self.name}"

    def __str__(self) -> str:
        before, after = (
            "not set" if value is None else json.dumps(value, ensure_ascii=False)
            for value in (self.before, self.after)
        )
        return f"{self.key}: {after} (good: {before})"


def changes_between(before: Job, after: Job) -> list[Change]:
    old, new = _settings(before), _settings(after)
    return [
        Change(*key, old.get(key), new.get(key))
        for key in old | new
        if old.get(key) != new.get(key) or isinstance(old[key], bool) != isinstance(new[key], bool)
    ]


def flag_changes(before: Job, after: Job) -> Flags:
    """None for a flag that `after` does not have."""
    return {c.name: c.after for c in changes_between(before, after) if c.group == "flags"}


def changed(job: Job, changes: Iterable[Change]) -> Job:
    settings = _settings(job) | {(change.group, change.name): change.after for change in changes}
    fields: dict[str, Any] = {}
    for (group, name), value in settings.items():
        if value is not None:
            (fields.setdefault(group, {}) if group else fields)[name] = value
    return msgspec.convert(fields, Job)


def _settings(job: Job) -> dict[tuple[str, str], Any]:
    fields = msgspec.to_builtins(job)
    grouped = {(g, name): value for g in _GROUPS for name, value in fields.pop(g, {}).items()}
    settings = {("", name): value for name, value in fields.items()} | grouped
    return {key: value for key, value in settings.items() if value is not None}
