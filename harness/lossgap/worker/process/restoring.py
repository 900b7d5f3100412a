"""Putting back the global state that a job changed, so that its process can train another.

Nothing here knows a variable by name: it notes whatever the target's modules can reach.
"""

import builtins
import functools
import gc
import importlib
import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch

from lossgap.worker.process.sources import is_library

# This library has state of its own, such as FP8's scales.
_STATEFUL = "transformer_engine."
# These keep the process itself going.
_LASTING = ("lossgap.worker.process", "lossgap.worker.cpu", "__main__")
_WRAPPERS = (staticmethod, classmethod, functools.partial, MethodType, CellType)
_RECORDS = (SimpleNamespace, threading.local)
_CACHE = type(functools.cache(len))


class GlobalState:
    """As it is when this is made."""

    def __init__(self) -> None:
        self._note()
        self._environment, self._path, self._argv = dict(os.environ), [*sys.path], [*sys.argv]
        self._folder, self._settings = os.getcwd(), _torch_settings()

    def restore(self) -> None:
        for container, copy in self._containers:
            _refill(container, copy)
        for kind, members in self._classes:
            _restore_class(kind, members)
        for cache in self._caches:
            cache.cache_clear()
        if late := [name for name in _watched() if name not in self._modules]:
            # They were imported beside a job's patches, and what they registered is undone.
            for name in late:
                del sys.modules[name]
            for name in late:
                importlib.import_module(name)
            self._note()
        for name in os.environ.keys() - self._environment.keys():
            del os.environ[name]
        os.environ.update(self._environment)
        sys.path[:], sys.argv = self._path, [*self._argv]
        os.chdir(self._folder)
        for put_back in self._settings:
            put_back()
        gc.enable()

    def _note(self) -> None:
        gc.collect()
        gc.disable()
        self._modules = _watched()
        self._containers: list[tuple[Any, Any]] = []
        self._classes: list[tuple[type, dict[str, Any]]] = []
        self._caches: list[Any] = []
        seen = {id(vars(builtins)), id(sys.modules)}
        waiting: list[Any] = [vars(module) for module in self._modules.values()]
        while waiting:
            if id(value := waiting.pop()) not in seen:
                seen.add(id(value))
                waiting += self._parts(value)
        # The collector would look through all these copies after each job.
        gc.freeze()
        gc.enable()

    def _parts(self, value: Any) -> Iterable[Any]:
        """Notes the value if it can change, and returns what it holds."""
        kind = type(value)
        if issubclass(kind, dict | list | set | deque):
            self._containers.append((value, dict(value) if isinstance(value, dict) else [*value]))
            held = value.values() if isinstance(value, dict) else value
            return [*held, getattr(value, "__dict__", None)]
        if issubclass(kind, tuple):
            return [*value]
        if issubclass(kind, type) and value.__module__ in self._modules:
            self._classes.append((value, dict(vars(value))))
            return [part for name, part in vars(value).items() if not name.startswith("__")]
        if kind in _WRAPPERS:
            return gc.get_referents(value)
        if kind is _CACHE and value.__module__ in self._modules:
            self._caches.append(value)
        elif kind is FunctionType and value.__module__ in self._modules:
            return [vars(value), value.__closure__, value.__defaults__, value.__kwdefaults__]
        elif (kind.__module__ in self._modules or kind in _RECORDS) and hasattr(value, "__dict__"):
            return [vars(value)]
        return ()


def _watched() -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.items() if _is_watched(name)}


@functools.cache
def _is_watched(name: str) -> bool:
    file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or name.startswith(_LASTING):
        return False
    return name.startswith(_STATEFUL) or (os.path.isabs(file) and not is_library(file))


def _same(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _refill(container: Any, copy: Any) -> None:
    if isinstance(container, dict):
        if not _same(container.values(), copy.values()):
            for key in container.keys() - copy.keys():
                del container[key]
            for key, value in copy.items():
                container[key] = value
    elif not _same(container, copy):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(copy)


def _restore_class(kind: type, members: dict[str, Any]) -> None:
    now = vars(kind)
    if not _same(now.values(), members.values()):
        for name in now.keys() - members.keys():
            type.__delattr__(kind, name)
        for name, value in members.items():
            if name not in now or now[name] is not value:
                type.__setattr__(kind, name, value)


def _torch_settings() -> list[Callable[[], Any]]:
    flags = [
        (torch.backends.cudnn, "deterministic"),
        (torch.backends.cudnn, "benchmark"),
        (torch.utils.deterministic, "fill_uninitialized_memory"),
    ]
    return [
        functools.partial(
            torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled()
        ),
        functools.partial(torch.set_default_dtype, torch.get_default_dtype()),
        functools.partial(torch.set_grad_enabled, torch.is_grad_enabled()),
        functools.partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()),
        *(functools.partial(setattr, owner, name, getattr(owner, name)) for owner, name in flags),
    ]
