"""A resolved target."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lossgap.errors import CannotRun

OLDEST_RELEASE = "0.17.1"
# The newest release that the goldens were checked on; the default where none is installed.
PINNED_RELEASE = "0.21.0"


@dataclass(frozen=True, kw_only=True)
class Target:
    """`root` holds the `megatron` package; `identity` changes whenever its code does."""

    spec: str
    form: Literal["installed", "release", "checkout", "commit"]
    root: Path
    version: str
    label: str
    identity: str


def check_can_train(root: Path, label: str) -> None:
    if not (root / "megatron" / "training" / "training.py").is_file():
        raise CannotRun(
            f"{label} has no megatron.training; use {OLDEST_RELEASE} or later, or a checkout"
        )


def source_hash(root: Path) -> str:
    sources = hashlib.sha256()
    for path in sorted((root / "megatron").rglob("*.py")):
        if path.is_file():
            sources.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return sources.hexdigest()[:16]


def declared_version(root: Path) -> str:
    """The release line that a source tree says it is on, read without running it."""
    info = root / "megatron" / "core" / "package_info.py"
    text = info.read_text(errors="replace") if info.is_file() else ""
    parts = [re.search(rf"^{name} = (\d+)", text, re.M) for name in ("MAJOR", "MINOR", "PATCH")]
    return ".".join(part[1] if part else "0" for part in parts)
