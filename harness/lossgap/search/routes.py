"""What lies between the ends: releases, commits, environments or flags.

Each function checks its input without running anything, and returns the search to run.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import Version

from lossgap.errors import BadInput
from lossgap.jobs.schema import Job
from lossgap.search.bisecting import Bisection, Boundary
from lossgap.search.changes import Change, changed, changes_between
from lossgap.search.history import Repository
from lossgap.search.narrowing import Changed, minimise
from lossgap.search.trials import Point
from lossgap.search.versions import releases_from
from lossgap.targets.commits import git
from lossgap.targets.resolving import RELEASE

Route = Callable[[Bisection], Boundary]


def between_versions(good: str, bad: str, repository: Path | None, *, first_parent: bool) -> Route:
    """Each end is a release, a revision, a checkout, or `CHECKOUT@REVISION`."""
    if repository:
        git(repository, "rev-parse", "--git-dir")
    one, other = RELEASE.fullmatch(good), RELEASE.fullmatch(bad)
    if one and other:
        tags = Repository(repository.resolve(), first_parent) if repository else None
        return _over_releases(one[1], other[1], tags)
    return _over_commits(good, bad, repository, first_parent)


def over_environments(pythons: Sequence[str], target: str | None) -> Route:
    if len(pythons) < 2 or len(set(pythons)) < len(pythons):
        raise BadInput("--python: name two or more different environments, oldest first")
    points = [Point(python, target, python) for python in pythons]

    def search(bisection: Bisection) -> Boundary:
        broke = bisection.check_ends(points[0], points[-1], either_way=True)
        return bisection.along("environment", points, broke=broke)

    return search


def over_flags(good: Job, bad: Job, target: str | None) -> Route:
    changes = changes_between(good, bad)
    if good.hash() == bad.hash():
        raise BadInput("the good and the bad job are the same")

    def point(chosen: Sequence[Change]) -> Point:
        name = f"the good job with {', '.join(c.key for c in chosen)}" if chosen else "the good job"
        whole = len(chosen) == len(changes) > 1
        title = "the bad job" if whole else ""
        return Point(name, target, title=title, job=changed(good, chosen))

    def search(bisection: Bisection) -> Boundary:
        def ask(selections: list[list[Change]]) -> list[Changed]:
            return [t.answer == "bad" for t in bisection.ask([point(s) for s in selections])]

        bisection.check_ends(point([]), point(changes))
        needed = minimise(changes, ask, at_once=bisection.at_once)
        return Boundary(axis="flags", old=point([]), new=point(needed), broke=True, changes=needed)

    return search


def _over_releases(good: str, bad: str, repository: Repository | None) -> Route:
    if Version(good) == Version(bad):
        raise BadInput(f"--good and --bad are both {good}")
    broke = Version(good) < Version(bad)
    points = [
        Point(release, release) for release in releases_from(*sorted((good, bad), key=Version))
    ]

    def search(bisection: Bisection) -> Boundary:
        bisection.check_ends(Point(good, good), Point(bad, bad))
        found = bisection.along("release", points, broke=broke)
        if repository is None:
            return found
        old, new = repository.tag_of(found.old.name), repository.tag_of(found.new.name)
        if not (old and new):
            missing = found.new if old else found.old
            bisection.doubts.append(
                f"{repository.path} has no tag core_v{missing}, so its commits were not searched. "
                "Fetch the tags, or name two commits."
            )
            return found
        good_side, bad_side = (found.old, found.new) if broke else (found.new, found.old)
        bisection.notes.append(f"among the releases, {good_side} is good and {bad_side} is bad")
        return _between_commits(bisection, repository, *((old, new) if broke else (new, old)))

    return search


def _over_commits(good: str, bad: str, path: Path | None, first_parent: bool) -> Route:
    ends = [_split(spec) for spec in (good, bad)]
    paths = [p for p in (path, *(home for home, _ in ends)) if p] or [Path.cwd()]
    homes = [Repository(p.resolve(), first_parent) for p in paths]
    commits = [
        _commit(Repository(home) if home else homes[0], revision).name for home, revision in ends
    ]
    repository = next((home for home in homes if all(map(home.has, commits))), None)
    if repository is None:
        raise BadInput(f"no one repository has both {good} and {bad}; fetch one into the other")
    one, other = map(repository.point, commits)
    if repository.tree(one) == repository.tree(other):
        raise BadInput(
            f"{good} and {bad} have the same megatron/ folder, as far as it is committed"
        )
    repository.fork_point(one, other)

    def search(bisection: Bisection) -> Boundary:
        if any(revision == "HEAD" for _, revision in ends) and repository.has_edits():
            bisection.notes.append("uncommitted changes were not searched")
        bisection.check_ends(one, other)
        return _between_commits(bisection, repository, one, other)

    return search


def _between_commits(
    bisection: Bisection, repository: Repository, good: Point, bad: Point
) -> Boundary:
    fork = repository.fork_point(good, bad)
    history = functools.cache(lambda tip: repository.history(fork, tip))
    # Where one end descends from the other, the other's side is empty.
    tip, other = sorted((good, bad), key=lambda end: len(history(end).points), reverse=True)
    if history(other).points:
        # The longer side is the likelier one, and there is room to begin on it.
        early = history(tip).next_points({}, bisection.at_once - 1)
        at_fork = bisection.ask([fork, *early])[0].answer
        if at_fork != "skipped":
            tip = bad if at_fork == "good" else good
        bisection.notes.append(f"the ends' branches part at {fork}, which is {at_fork}")
    if not history(tip).points:
        raise BadInput(f"no commit between {good} and {bad} changes megatron/")
    *skipped, new = bisection.narrow(history(tip), broke=tip == bad)
    old = repository.parent(new, avoiding=frozenset(skipped))

    def described(point: Point) -> Point:
        return dataclasses.replace(point, title=repository.describe(point))

    return Boundary(
        axis="commit",
        old=described(old),
        new=described(new),
        broke=tip == bad,
        skipped=[described(point) for point in skipped],
    )


def _split(spec: str) -> tuple[Path | None, str]:
    """The repository that an end names, if it does, and its revision."""
    cuts = [(spec[: at.start()], spec[at.end() :]) for at in re.finditer("@", spec)]
    for folder, revision in [(spec, "HEAD"), *reversed(cuts)]:
        path = Path(folder).expanduser()
        # A branch may have the name of a folder, such as `docs`.
        if folder and path.is_dir() and (folder != spec or (path / "megatron").is_dir()):
            return path, revision
    return None, spec


def _commit(repository: Repository, revision: str) -> Point:
    if (release := RELEASE.fullmatch(revision)) and (tag := repository.tag_of(release[1])):
        return tag
    try:
        return repository.find(revision)
    except BadInput as error:
        raise BadInput(
            f"{error}\nAn end is a release, CHECKOUT@REVISION, or a revision of --repository."
        ) from None
