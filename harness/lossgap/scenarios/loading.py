"""Finding scenario files and checking them."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from lossgap.errors import BadInput, nearest
from lossgap.files import builtin_folder
from lossgap.fixes.model import all_fixes, find_fix
from lossgap.jobs.loading import parse_job
from lossgap.jobs.schema import Job
from lossgap.jobs.yamlfile import convert, read_mapping
from lossgap.scenarios.schema import ALIASES, Scenario, ScenarioFile
from lossgap.verdicts.tensors.demands import Demands

SUFFIXES = (".yaml", ".yml")
_JOB_KEYS = {"base", *Job.__struct_fields__}
COLLECTIONS = ("history", "findings")


def find_scenarios(names: Iterable[str] = ()) -> list[Scenario]:
    """Each name is a built-in scenario or collection, a file or a folder. None means the suite."""
    builtin = {path.stem: path for path in _files_in(builtin_folder("scenarios"))}
    on_request = scenarios_on_request()
    paths: list[Path] = []
    asked_as: dict[Path, str] = {}
    for name in names:
        path = Path(name).expanduser()
        if name in builtin:
            paths.append(builtin[name])
        elif path.is_dir():
            paths += _files_in(path)
        elif path.exists():
            paths.append(path)
        elif name in on_request:
            paths += on_request[name]
        elif name in ALIASES:
            paths += on_request[ALIASES[name]]
            asked_as[paths[-1].resolve()] = name
        elif path.suffix in SUFFIXES or "/" in name:
            raise BadInput(f"{path}: there is no such file or folder")
        else:
            raise BadInput(f"unknown scenario '{name}'. {nearest(name, [*builtin, *on_request])}")
    by_name: dict[str, Path] = {}
    for path in map(Path.resolve, paths or builtin.values()):
        if by_name.setdefault(path.stem, path) != path:
            raise BadInput(f"{by_name[path.stem]} and {path} have the same name; run them apart")
    # Results carry the name that was asked for, as programs look them up by it.
    return [replace(load_scenario(p), name=asked_as.get(p, name)) for name, p in by_name.items()]


def scenarios_on_request() -> dict[str, list[Path]]:
    """The built-in collections, and their members, which run only when they are named."""
    folders = {name: _files_in(builtin_folder("scenarios") / name) for name in COLLECTIONS}
    return folders | {path.stem: [path] for files in folders.values() for path in files}


def load_scenario(path: Path) -> Scenario:
    """A job file counts as a scenario without a reference."""
    fields = read_mapping(path)
    if not fields.keys() & set(ScenarioFile.__struct_fields__) and fields.keys() & _JOB_KEYS:
        return Scenario(name=path.stem, path=path, job=parse_job(fields, path))
    file = convert(fields, ScenarioFile, path)
    _check(file, path)
    fix = find_fix(file.fix, f"{path}: fix: ") if file.fix else None
    if fix and not fix.probe and file.job is None:
        raise BadInput(f"{path}: job: the fix has no probe, so only a job can show its fault")
    if fix and not fix.probe and file.hold:
        raise BadInput(f"{path}: hold: a fix without a probe is judged on the target as it is")
    job = parse_job(file.job, path, "job") if file.job is not None else None
    reference = None
    if file.reference is not None:
        reference = parse_job(file.reference, path, "reference", start=job)
        if job and reference.hash() == job.hash():
            raise BadInput(f"{path}: reference: it is the job itself, and so could never differ")
    return Scenario(
        name=path.stem,
        path=path,
        summary=file.summary,
        fix=fix,
        hold=tuple(find_fix(name, f"{path}: hold: ") for name in file.hold),
        needs=tuple(dict.fromkeys((*file.needs, *(fix.needs if fix else ())))),
        releases=file.releases,
        skip_on=dict(file.skip_on.items()),
        marks=file.marks,
        job=job,
        reference=reference,
        exact=file.exact,
        symptom=file.symptom,
        known_failures=file.known_failures,
        golden_scope=file.golden,
        demands=Demands(
            invariants=file.invariants,
            metrics=file.metrics,
            must_differ="*" if file.must_differ is True else file.must_differ or None,
        ),
    )


def _files_in(folder: Path) -> list[Path]:
    files = [p for p in folder.iterdir() if p.suffix in SUFFIXES and not p.name.startswith(".")]
    if not files:
        raise BadInput(f"{folder}: this folder has no scenario files (*.yaml)")
    return sorted(files)


def _check(file: ScenarioFile, path: Path) -> None:
    has_job, has_reference = file.job is not None, file.reference is not None
    problems = {
        "job: a scenario needs a job, a fix, or both": not has_job and not file.fix,
        "reference: there is no job to vary": has_reference and not has_job,
        "reference: a job with a fix needs one": file.fix and has_job and not has_reference,
        "symptom: a scenario with a fix must say what breaks without it": file.fix
        and not file.symptom,
        "must_differ: there is no reference to differ from": file.must_differ and not has_reference,
        "must_differ: it contradicts 'exact'": file.must_differ and file.exact,
        "metrics: there is no job that could have them": file.metrics and not has_job,
        "hold: a scenario cannot hold its own fix": file.fix in file.hold,
    }
    for key, symptom in (
        ("symptom", file.symptom),
        *(("known_failures", k.symptom) for k in file.known_failures),
    ):
        if symptom and not (symptom.tensor or symptom.error or symptom.text):
            problems[f"{key}: a symptom needs 'tensor', 'error' or 'text'"] = True
    unspecific = not all(known.symptom or file.symptom for known in file.known_failures)
    problems["known_failures: each needs a symptom, or any failure would pass for it"] = unspecific
    ranges = [("known_failures", known.releases) for known in file.known_failures]
    ranges.append(("scenario", file.releases))
    for key, releases in ranges + ([("golden", file.golden.releases)] if file.golden else []):
        try:
            SpecifierSet(releases)
        except InvalidSpecifier:
            problems[f"{key}: releases: '{releases}' is not like '>=0.19,<0.21'"] = True
    for problem, present in problems.items():
        if present:
            raise BadInput(f"{path}: {problem}")


def check_required(names: Iterable[str], scenarios: Iterable[Scenario], option: str) -> None:
    """Each names a fix, or a scenario or property whose known failure is no longer excused."""
    # Imported here so that listing scenarios does not pay for Hypothesis.
    from lossgap.properties.catalog import PROPERTIES

    valid = {*all_fixes(), *PROPERTIES}
    for each in scenarios:
        valid |= each.names | ({each.fix.name} if each.fix else set())
    for name in names:
        if name not in valid:
            raise BadInput(f"{option}: unknown fix or scenario '{name}'. {nearest(name, valid)}")
