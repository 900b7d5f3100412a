"""Jobs from YAML: a job may start from a base, and a reference from its job."""

from pathlib import Path
from typing import Any

import msgspec

from lossgap.errors import BadInput, nearest
from lossgap.files import builtin_folder
from lossgap.jobs.arguments import anchor_of
from lossgap.jobs.schema import Flags, Job
from lossgap.jobs.yamlfile import convert, read_mapping

_MERGED = ("flags", "data", "env", "arguments")
# The harness sets these flags from the job's own keys.
_OWNED_FLAGS = {"train-iters": "steps", "seed": "seed"}


def load_job(path: Path) -> Job:
    return parse_job(read_mapping(path), path)


def base_job(name: str) -> Job:
    """One of the built-in bases, such as `tiny-moe`."""
    return parse_job({"base": name}, Path(name))


def vary(job: Job, **changes: Any) -> Job:
    """`job` with some keys replaced; `flags`, `data`, `env` and `arguments` are merged."""
    return parse_job(changes, Path.cwd() / "job", start=job)


def parse_job(
    fields: Any, path: Path, key: str = "", start: Job | None = None, seen: tuple[Path, ...] = ()
) -> Job:
    """The job that `fields`, found at `key` in the file, make of `start` or of their base."""
    where = f"{path}: {key}." if key else f"{path}: "
    fields = dict(convert(fields, dict[str, Any], path, key))
    if "base" in fields:
        base = _find_base(str(fields.pop("base")), path, f"{where}base")
        if base in seen:
            raise BadInput(f"{where}base: {base} is its own base")
        start = parse_job(read_mapping(base), base, seen=(*seen, base))
    _check_flag_values(fields.get("flags"), where)
    given = convert(fields, Job, path, key)
    if "flags" in fields:
        fields["flags"] = _plain_names(given.flags, where)
    for argument in given.arguments:
        try:
            anchor_of(argument)
        except BadInput as error:
            raise BadInput(f"{where}arguments: {error}") from None
    if given.data.text:
        text = (path.parent / Path(given.data.text).expanduser()).resolve()
        if not text.is_file():
            raise BadInput(f"{where}data.text: there is no file {text}")
        fields["data"] = fields["data"] | {"text": str(text)}
    merged = msgspec.to_builtins(start or Job())
    for name, value in fields.items():
        merged[name] = merged.get(name, {}) | value if name in _MERGED else value
    for name in ("flags", "arguments"):
        merged[name] = {k: v for k, v in merged.get(name, {}).items() if v is not None}
    job = convert(merged, Job, path, key)
    if problem := job.data.problem():
        raise BadInput(f"{where}data.{problem}")
    if job.resume and job.resume.at >= job.steps:
        raise BadInput(f"{where}resume.at: {job.resume.at} leaves none of the {job.steps} steps")
    return job


def _check_flag_values(flags: Any, where: str) -> None:
    # msgspec would say only that some flag is wrong.
    for name, value in flags.items() if isinstance(flags, dict) else ():
        if isinstance(value, dict):
            raise BadInput(f"{where}flags.{name}: expected a value or a list, found keys")


def _plain_names(flags: Flags, where: str) -> Flags:
    """`--hidden-size`, `hidden_size` and `hidden-size` are one flag."""
    plain: Flags = {}
    for spelled, value in flags.items():
        name = spelled.lstrip("-").replace("_", "-")
        if name in _OWNED_FLAGS:
            raise BadInput(f"{where}flags.{spelled}: use the job's key '{_OWNED_FLAGS[name]}'")
        if name in plain:
            raise BadInput(f"{where}flags: '{name}' is given twice")
        plain[name] = value
    return plain


def _find_base(name: str, path: Path, where: str) -> Path:
    if name.endswith((".yaml", ".yml")):
        base = (path.parent / name).resolve()
        if not base.is_file():
            raise BadInput(f"{where}: there is no file {base}")
        return base
    folders = (builtin_folder("scenarios") / "bases", path.parent / "bases")
    bases = {file.stem: file.resolve() for folder in folders for file in folder.glob("*.yaml")}
    if name not in bases:
        raise BadInput(f"{where}: unknown base '{name}'. {nearest(name, bases)}")
    return bases[name]
