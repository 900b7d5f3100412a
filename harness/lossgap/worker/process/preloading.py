"""What the warm parent does once so that no rank has to, without ever starting CUDA."""

import argparse
import ast
import functools
import importlib
import inspect
import multiprocessing
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any
from unittest import mock

from lossgap.errors import BadInput
from lossgap.launch import protocol
from lossgap.patching import lookup
from lossgap.worker.process import lines
from lossgap.worker.process.blame import import_error
from lossgap.worker.process.driver import cuda_started
from lossgap.worker.process.imports import import_target

_TOKENIZERS = "megatron.core.tokenizers.text"
# Each module, and whether a job can do without it.
_MODULES = (
    ("torch", False),
    ("torch._dynamo", False),
    ("torch.distributed.checkpoint", False),
    ("megatron.training.training", False),
    ("lossgap.worker.mcore.training", False),
    (_TOKENIZERS, True),
)


def preload(device: str, stop_at: str | None) -> str | None:
    """Import the modules before `stop_at`. Returns the one that started CUDA, if any did."""
    for module, optional in _MODULES:
        if module == stop_at:
            break
        asking = device == "cuda" and module != "torch"
        hiding = without_transformers() if module == _TOKENIZERS else nullcontext()
        with _query_gpu_in_subprocess() if asking else nullcontext(), hiding:
            try:
                import_target(device, module)
            except (Exception, SystemExit) as error:
                if _properties_from_a_fork.cache_info().misses:
                    # It may need more of CUDA than an answer; each rank will find out.
                    traceback.print_exc()
                    return module
                if not (optional and isinstance(error, ImportError)):
                    raise import_error(error, module) from error
        if module == "megatron.training.training":
            _prepare_parser()
        if device == "cuda" and cuda_started():
            return module
    if device == "cuda":
        _prepare_triton()
    # A user's broken fix is reported by whatever needs it.
    with suppress(BadInput):
        lookup(protocol.FIXES)()
    lines.settle()
    return None


def forget_tokenizers() -> None:
    """For a job with a tokenizer of its own: Megatron imports them anew, and finds transformers."""
    for name in [name for name in sys.modules if name.startswith(_TOKENIZERS)]:
        del sys.modules[name]


@contextmanager
def without_transformers() -> Iterator[None]:
    """Megatron imports it where it is installed, for seconds, though our jobs make no use of it."""
    hidden = sys.modules.setdefault("transformers", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hidden:
            del sys.modules["transformers"]


def _prepare_parser() -> None:
    # To write its help texts, Megatron's parser reads the source of some twenty classes.
    # Only its own module gets the caches, and a target without it is merely no faster.
    helpers = sys.modules.get("megatron.training.argument_utils")
    for library, name in ((inspect, "getsource"), (ast, "parse")):
        if getattr(helpers, library.__name__, None) is library:
            cached = vars(library) | {name: functools.cache(getattr(library, name))}
            mock.patch.object(helpers, library.__name__, SimpleNamespace(**cached)).start()
    arguments = sys.modules["megatron.training.arguments"]
    if hasattr(arguments, "add_megatron_arguments"):
        arguments.add_megatron_arguments(argparse.ArgumentParser())


def _prepare_triton() -> None:
    """Before its first kernel Triton hashes its own library, for half a second."""
    for module in ("triton.runtime.cache", "triton.compiler.compiler"):
        with suppress(ImportError, AttributeError):
            importlib.import_module(module).triton_key()


def _query_gpu_in_subprocess() -> AbstractContextManager[Any]:
    """From 0.20 Megatron asks about the GPU on import, so a fork asks CUDA in our place."""
    import torch

    real = torch.cuda.get_device_properties

    def stand_in(device: Any = None) -> SimpleNamespace:
        return _properties_from_a_fork(real)

    return mock.patch.object(torch.cuda, "get_device_properties", stand_in)


@functools.cache
def _properties_from_a_fork(real: Callable[[int], Any]) -> SimpleNamespace:
    import torch

    # Starting CUDA asks for the properties itself, so the fork needs the real function back.
    restore = functools.partial(setattr, torch.cuda, "get_device_properties", real)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), restore) as fork:
        return fork.submit(_read_properties).result()


def _read_properties() -> SimpleNamespace:
    import torch

    found = torch.cuda.get_device_properties(0)
    values = {name: getattr(found, name) for name in dir(found) if not name.startswith("_")}
    return SimpleNamespace(**{k: v for k, v in values.items() if isinstance(v, int | str)})
