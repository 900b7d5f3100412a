"""Factor files: what the hunt may vary, and which differences are legitimate."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from lossgap.errors import BadInput, nearest
from lossgap.jobs.loading import parse_job
from lossgap.jobs.schema import Job, Positive, Strict
from lossgap.jobs.variations import SENSITIVITIES, Sensitivity
from lossgap.jobs.yamlfile import convert, read_mapping
from lossgap.needs import Need
from lossgap.scenarios.schema import Symptom
from lossgap.traces.schema import Failure

BUILTIN = Path(__file__).with_name("factors.yaml")
_MEGATRON_FUNCTION = re.compile(r'File ".*/megatron/[^"]*", line \d+, in (\S+)')
# The keys of a rule that list levels.
_NAMING = ("having", "without", "keep", "shown_with")
_JOB_KEYS = (
    *("flags", "data", "env", "steps", "resume"),
    *("arguments", "loss", "groups", "checkpoint_args"),
)


class Condition(Strict, frozen=True, kw_only=True):
    """Each name is a level, or a factor, which stands for any of its levels."""

    having: tuple[str, ...] = msgspec.field(default=(), name="with")
    without: tuple[str, ...] = ()
    device: Literal["cpu", "cuda"] | None = None


class Level(Condition, frozen=True, kw_only=True):
    flags: dict[str, Any] = {}
    data: dict[str, Any] = {}
    env: dict[str, str] = {}
    steps: Positive | None = None
    resume: dict[str, Any] | None = None
    advice: tuple[str, ...] = ()
    arguments: dict[str, Any] = {}
    loss: str | None = None
    groups: str | None = None
    checkpoint_args: bool = False
    # The least number of data-parallel ranks.
    replicas: Positive = 1
    resumes_as_reference: bool = False
    # The earlier spelling of that key.
    resumes_as_twin: bool = False
    needs: tuple[Need, ...] = ()

    @property
    def changes(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _JOB_KEYS if getattr(self, key)}


class Legitimate(Condition, frozen=True, kw_only=True):
    keep: tuple[str, ...]
    reason: str


class Excluded(Condition, frozen=True, kw_only=True):
    reason: str


class Known(Condition, frozen=True, kw_only=True):
    """A finding of an earlier hunt. It is avoided on a target that shows its symptom."""

    # Where it takes one of several further levels: those with which it is tried.
    shown_with: tuple[str, ...] = ()
    symptom: Symptom
    oracle: Literal["layout", "transformers"] = "layout"
    reason: str


class Refusal(Strict, frozen=True, kw_only=True):
    """An error by which Megatron declines a job, before its first step ends. Each is a pattern."""

    error: str = "*"
    # Matched in lower case.
    text: str = "*"
    # A function of Megatron's in the traceback.
    raised_in: str = "*"

    def matches(self, failure: Failure) -> bool:
        functions = _MEGATRON_FUNCTION.findall(failure.details)
        return (
            fnmatchcase(failure.error, self.error)
            and fnmatchcase(failure.message.lower(), self.text.lower())
            and any(fnmatchcase(function, self.raised_in) for function in functions)
        )


class _File(Strict, frozen=True, kw_only=True):
    builtin: bool = True
    job: dict[str, Any] = {}
    aliases: dict[str, str] = {}
    # Converted one by one, so that an error names the level.
    models: dict[str, dict[str, Any]] = {}
    variations: dict[str, dict[str, Any]] = {}
    legitimate: tuple[Legitimate, ...] = ()
    excluded: tuple[Excluded, ...] = ()
    known: tuple[Known, ...] = ()
    refusals: tuple[Refusal, ...] = ()


@dataclass
class Factors:
    job: Job = field(default_factory=Job)
    # In the order in which they are applied.
    levels: dict[str, Level] = field(default_factory=dict)
    factor_of: dict[str, str] = field(default_factory=dict)
    variations: set[str] = field(default_factory=set)
    # The built-in exceptions go by flags, and those of factor files by the names of levels.
    sensitivities: tuple[Sensitivity, ...] = ()
    legitimate: list[Legitimate] = field(default_factory=list)
    excluded: list[Excluded] = field(default_factory=list)
    known: list[Known] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    # Where the modules that hold advice are looked for.
    paths: tuple[str, ...] = ()

    def named(self, name: str) -> list[str]:
        """The levels that a name stands for."""
        return [level for level, factor in self.factor_of.items() if name in (level, factor)]


def load_factors(paths: Sequence[Path] = ()) -> Factors:
    """The built-in factors, then each file's. `builtin: false` keeps only its job and refusals."""
    builtin, *own = (convert(read_mapping(path), _File, path) for path in (BUILTIN, *paths))
    factors = Factors(paths=tuple(str(path.resolve().parent) for path in paths))
    if all(file.builtin for file in own):
        factors.sensitivities = SENSITIVITIES
        # A built-in name gives way to the user's own, and takes its earlier one if it has any.
        groups = [group for file in own for group in (file.models, file.variations)]
        taken = {level for group in groups for levels in group.values() for level in levels}
        taken |= {*chain(*groups)} - {*builtin.models, *builtin.variations}
        kept = {new: old for old, new in builtin.aliases.items() if new in taken}
        renamed = {old: new for old, new in builtin.aliases.items() if new not in kept}
        builtin = _renamed(builtin, {name: f"builtin-{name}" for name in taken} | kept)
        own = [_renamed(file, renamed | file.aliases) for file in own]
    else:
        builtin = _File(job=builtin.job, refusals=builtin.refusals)
    for file, path in zip((builtin, *own), (BUILTIN, *paths), strict=True):
        _add(factors, file, path)
        _check_names(factors, file, path)
    for at, rule in enumerate(builtin.excluded):
        factors.excluded[at] = _unless_needed(rule, factors)
    if not factors.variations:
        raise BadInput(f"{paths[-1]}: variations: there is nothing to vary")
    return factors


def _unless_needed(rule: Excluded, factors: Factors) -> Excluded:
    """A level that is kept for those that need it serves a user's levels too."""
    if len(rule.having) > 1 or not rule.without:
        return rule
    names = {*rule.having, factors.factor_of.get(rule.having[0])}
    needing = (name for name, level in factors.levels.items() if names & {*level.having})
    return replace(rule, without=(*rule.without, *needing))


def _renamed(file: _File, names: dict[str, str]) -> _File:
    def each(listed: Any) -> Any:
        if not isinstance(listed, list | tuple):
            return listed
        return tuple(names.get(name, name) if isinstance(name, str) else name for name in listed)

    def level(fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return fields | {key: each(fields[key]) for key in ("with", "without") if key in fields}

    def group(factors: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {
            names.get(factor, factor): {names.get(k, k): level(v) for k, v in levels.items()}
            for factor, levels in factors.items()
        }

    def rule(rule: Any) -> Any:
        keys = {*_NAMING} & {*rule.__struct_fields__}
        return replace(rule, **{key: each(getattr(rule, key)) for key in keys})

    return replace(
        file,
        models=group(file.models),
        variations=group(file.variations),
        legitimate=tuple(map(rule, file.legitimate)),
        excluded=tuple(map(rule, file.excluded)),
        known=tuple(map(rule, file.known)),
    )


def _add(factors: Factors, file: _File, path: Path) -> None:
    factors.job = parse_job(file.job, path, "job", start=factors.job)
    factors.legitimate += file.legitimate
    factors.excluded += file.excluded
    factors.known += file.known
    factors.refusals += file.refusals
    for group, members in (("models", file.models), ("variations", file.variations)):
        for factor, levels in members.items():
            for name, fields in levels.items():
                key = f"{group}.{factor}.{name}"
                level = convert(fields, Level, path, key)
                if factors.named(name) or factor in factors.levels or name == factor:
                    raise BadInput(f"{path}: {key}: each level needs a name of its own")
                if not (level.changes or level.advice or level.replicas > 1):
                    raise BadInput(f"{path}: {key}: this level changes nothing")
                # For its errors. Whether the data's keys agree depends on the other levels.
                parse_job(level.changes | {"data": {}}, path, key, start=factors.job)
                convert({"data": level.data}, Job, path, key)
                if level.resumes_as_twin:
                    level = replace(level, resumes_as_reference=True)
                factors.levels[name], factors.factor_of[name] = level, factor
                if group == "variations":
                    factors.variations.add(name)


def _check_names(factors: Factors, file: _File, path: Path) -> None:
    conditions: list[Condition] = [*factors.levels.values(), *file.legitimate, *file.excluded]
    conditions += file.known
    for name in (name for c in conditions for key in _NAMING for name in getattr(c, key, ())):
        if not factors.named(name):
            valid = {*factors.levels, *factors.factor_of.values()}
            raise BadInput(f"{path}: no level or factor is called '{name}'. {nearest(name, valid)}")
