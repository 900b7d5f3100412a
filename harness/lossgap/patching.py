"""`Around`: change what a named function does, in this process only, without editing its text."""

import functools
import importlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from unittest import mock

from lossgap.errors import BadInput, CannotRun

# How often each advice ran in this process, by anchor.
CALLS: Counter[str] = Counter()


class MissingAnchor(CannotRun):
    """The target does not have the function, or the argument, that advice is written for."""


@dataclass(frozen=True)
class Around:
    """Run `advice` in place of the function at `anchor` (`"module:qualified.name"`).

    The advice's first parameter is a function that makes the original call; keywords given to it
    replace arguments. Its other parameters receive the call's arguments of the same name, and the
    first of them may have any name to receive a method's `self`. Of several anchors, the first
    that exists is used.
    """

    anchor: str | tuple[str, ...]
    advice: Callable[..., Any]

    @property
    def anchors(self) -> tuple[str, ...]:
        return (self.anchor,) if isinstance(self.anchor, str) else self.anchor

    @contextmanager
    def applied(self) -> Iterator[None]:
        owner, name = locate(*self.anchors)
        declared = inspect.getattr_static(owner, name)
        decorated = isinstance(declared, staticmethod | classmethod)
        wrapper = self._wrap(declared.__func__ if decorated else declared)
        with ExitStack() as patches:
            replacement = type(declared)(wrapper) if decorated else wrapper
            for holder, alias in _holders(owner, name, declared):
                patches.enter_context(mock.patch.object(holder, alias, replacement))
            yield

    def _wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(original)
        sources = self._sources(signature)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            def proceed(**changes: Any) -> Any:
                if not changes:
                    return original(*args, **kwargs)
                if unknown := changes.keys() - signature.parameters.keys():
                    raise MissingAnchor(f"{self.anchors[0]} has no argument {min(unknown)!r}")
                changed = signature.bind(*args, **kwargs)
                changed.arguments.update(changes)
                return original(*changed.args, **changed.kwargs)

            CALLS[self.anchors[0]] += 1
            if not sources:
                return self.advice(proceed)
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return self.advice(proceed, **{k: bound.arguments[v] for k, v in sources.items()})

        return wrapper

    def _sources(self, signature: inspect.Signature) -> dict[str, str]:
        """For each parameter of the advice, the argument that it receives."""
        receiver = next(iter(signature.parameters), None)
        sources = {}
        wanted = list(inspect.signature(self.advice).parameters.values())[1:]
        for position, parameter in enumerate(wanted):
            if parameter.name in signature.parameters:
                sources[parameter.name] = parameter.name
            elif parameter.default is not parameter.empty:
                continue
            elif position == 0 and receiver in ("self", "cls"):
                sources[parameter.name] = receiver
            else:
                raise MissingAnchor(f"{self.anchors[0]} has no argument {parameter.name!r}")
        return sources


@contextmanager
def applying(advice: Iterable[Around]) -> Iterator[None]:
    with ExitStack() as stack:
        for around in advice:
            stack.enter_context(around.applied())
        yield


def locate(*anchors: str) -> tuple[Any, str]:
    """The module or class that holds the first existing anchor, and its name there."""
    for anchor in anchors:
        module, _, qualified = anchor.partition(":")
        *parents, name = qualified.split(".")
        try:
            owner = functools.reduce(getattr, parents, importlib.import_module(module))
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
        except AttributeError:
            pass
        else:
            if hasattr(owner, name):
                return owner, name
    raise MissingAnchor(f"cannot find {' or '.join(anchors)}")


def lookup(*anchors: str) -> Any:
    return getattr(*locate(*anchors))


def exists(*anchors: str) -> bool:
    try:
        locate(*anchors)
    except MissingAnchor:
        return False
    return True


def _holders(owner: Any, name: str, original: Any) -> list[tuple[Any, str]]:
    """Every place where the function is looked up: `from m import f` makes another one."""
    if not isinstance(owner, ModuleType):
        return [(owner, name)]
    loaded = (len(sys.modules), next(reversed(sys.modules)))
    modules = map(sys.modules.get, _modules_of(owner.__name__.partition(".")[0], loaded))
    return [(owner, name)] + [
        (module, name)
        for module in modules
        if module is not owner and getattr(module, "__dict__", {}).get(name) is original
    ]


@functools.lru_cache(maxsize=8)
def _modules_of(package: str, loaded: tuple[int, str]) -> list[str]:
    """A fork copies each page that it counts a reference on, so it looks through them once."""
    return [name for name in list(sys.modules) if name.partition(".")[0] == package]


def named_advice(name: str) -> Sequence[Around]:
    """The `Around`, or the list of them, at `module:NAME`."""
    try:
        found = lookup(name)
    except MissingAnchor as error:
        raise BadInput(f"advice: {error}") from None
    advice = list(found) if isinstance(found, list | tuple) else [found]
    if not all(isinstance(around, Around) for around in advice):
        raise BadInput(f"advice: {name} is neither an Around nor a list of them")
    return advice
