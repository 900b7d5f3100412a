"""Megatron's C++ index builders, for a checkout or a wheel that has none for this Python."""

import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch
from megatron.core import datasets

from lossgap.errors import CannotRun
from lossgap.files import build_once, cache_folder

_MODULE = "megatron.core.datasets.helpers_cpp"
_LIBRARY = f"helpers_cpp{sysconfig.get_config_var('EXT_SUFFIX')}"


def load_helpers() -> None:
    """Megatron would run `make` in its own folder. This builds in lossgap's cache."""
    if _MODULE in sys.modules:
        return
    folder = Path(datasets.__path__[0])
    # A library in a checkout may be older than its source.
    if (folder / _LIBRARY).exists() and not (folder / "Makefile").exists():
        return
    source = folder / "helpers.cpp"
    code = source.read_bytes() if source.exists() else b""
    if b"PYBIND11_MODULE(helpers_cpp" not in code:
        raise CannotRun("this Megatron has no source of the dataset helpers `helpers_cpp`")
    key = hashlib.sha256(code + _LIBRARY.encode()).hexdigest()[:16]
    built = build_once(cache_folder("dataset-helpers") / key, lambda to: _compile(source, to))
    spec = importlib.util.spec_from_file_location(_MODULE, built / _LIBRARY)
    assert spec
    assert spec.loader
    sys.modules[_MODULE] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _compile(source: Path, folder: Path) -> None:
    # torch ships pybind11's headers.
    headers = (Path(torch.__file__).with_name("include"), sysconfig.get_path("include"))
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-shared", "-fPIC", "-std=c++17", "-fvisibility=hidden"),
        *(f"-I{path}" for path in headers),
        *(str(source), "-o", str(folder / _LIBRARY)),
    ]
    problem = "Megatron's dataset helpers need a C++ compiler and Python's headers"
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except OSError as error:
        raise CannotRun(f"{problem}: {command[0]}: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        raise CannotRun(f"{problem}: {error.stderr.strip()[:400]}") from None
