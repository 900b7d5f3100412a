"""From what the user typed to a target."""

import importlib.util
import re
from pathlib import Path

from lossgap.errors import BadInput, CannotRun
from lossgap.targets.commits import commit_id, commit_root
from lossgap.targets.model import (
    PINNED_RELEASE,
    Target,
    check_can_train,
    declared_version,
    source_hash,
)
from lossgap.targets.releases import release_root

RELEASE = re.compile(r"v?(\d+\.\d+\.\d+((a|b|rc|\.post)\d+)?)")


def resolve_target(spec: str | None = None) -> Target:
    """`installed`, a release, a checkout, or `REPOSITORY@REVISION`.

    The default is the installed Megatron, or the pinned release where none is installed.
    """
    if spec is None:
        spec = "installed" if installed_root() else PINNED_RELEASE
    target = _resolve(spec)
    check_can_train(target.root, target.label)
    return target


def installed_root() -> Path | None:
    package = importlib.util.find_spec("megatron")
    folders = package.submodule_search_locations if package else None
    return next((Path(f).parent for f in folders or () if (Path(f) / "core").is_dir()), None)


def _resolve(spec: str) -> Target:
    if spec == "installed":
        return _installed()
    if release := RELEASE.fullmatch(spec):
        version = release[1]
        root = release_root(version)
        label = f"megatron-core {version}"
        return Target(
            spec=spec, form="release", root=root, version=version, label=label, identity=version
        )
    if spec and Path(spec).expanduser().is_dir():
        return _checkout(spec)
    if parts := split_revision(spec):
        return _commit(spec, *parts)
    raise BadInput(
        f"unknown target '{spec}': expected 'installed', a release such as {PINNED_RELEASE}, "
        "an existing checkout, or CHECKOUT@REVISION"
    )


def split_revision(spec: str) -> tuple[Path, str] | None:
    """The parts of `CHECKOUT@REVISION`, both of which may contain `@`."""
    for at in reversed([match.start() for match in re.finditer("@", spec)]):
        repository = Path(spec[:at]).expanduser()
        if repository.is_dir():
            return repository, spec[at + 1 :]
    return None


def _installed() -> Target:
    root = installed_root()
    if root is None:
        raise CannotRun(
            "megatron-core is not installed. Install it (Python 3.12 or later), "
            f"or name a release: --target {PINNED_RELEASE}"
        )
    version = declared_version(root)
    return Target(
        spec="installed",
        form="installed",
        root=root,
        version=version,
        label=f"megatron-core {version} (installed)",
        identity=source_hash(root),
    )


def _checkout(spec: str) -> Target:
    root = Path(spec).expanduser().resolve()
    if not (root / "megatron" / "core").is_dir():
        raise BadInput(f"{root} is not a Megatron checkout: it has no megatron/core")
    identity = source_hash(root)
    return Target(
        spec=spec,
        form="checkout",
        root=root,
        version=declared_version(root),
        label=f"{root.name} (sources {identity[:8]})",
        identity=identity,
    )


def _commit(spec: str, repository: Path, revision: str) -> Target:
    commit = commit_id(repository, revision)
    root = commit_root(repository, commit)
    return Target(
        spec=spec,
        form="commit",
        root=root,
        version=declared_version(root),
        label=f"commit {commit[:10]}",
        identity=root.name[:16],
    )
