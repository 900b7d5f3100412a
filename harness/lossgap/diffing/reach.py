"""Which changed lines the jobs executed.

That a line ran is not always enough: importing a module runs every `def` in it.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from lossgap.diffing.defaults import Default, changed_defaults
from lossgap.diffing.hunks import Hunk, Patch
from lossgap.diffing.sources import (
    Function,
    Statement,
    Tree,
    bound_names,
    last_name,
    own_lines,
    own_nodes,
    span,
)
from lossgap.launch.options import Option

_STREAMS = re.compile(
    r"\.(wait_stream|wait_event|record_stream|record_event)\(|cuda\.(Stream|stream|Event|synchronize|current_stream)\("
)
_COMPILERS = re.compile(r"jit_fuser|torch\.compile")
_ALWAYS_COMPILED = re.compile(r"triton\.jit|jit\.script|\.kernel\b")


@dataclass(frozen=True)
class Coverage:
    """What one or more jobs executed on one target."""

    lines: Mapping[str, frozenset[int]] = field(default_factory=dict)
    # For each job, the flags that it gave.
    flags: tuple[frozenset[str], ...] = ()
    # Whether some job had torch.compile on.
    compiled: bool = False
    # Of several jobs, that of each.
    parts: tuple["Coverage", ...] = ()

    @classmethod
    def of_all(cls, parts: Iterable["Coverage"]) -> "Coverage":
        parts, found = list(parts), dict[str, set[frozenset[int]]]()
        for part in parts:
            for path, lines in part.lines.items():
                found.setdefault(path, set()).add(lines)
        return cls(
            {path: frozenset().union(*sets) for path, sets in found.items()},
            tuple(flags for part in parts for flags in part.flags),
            any(part.compiled for part in parts),
            tuple(parts),
        )

    def ran(self, path: str, lines: Iterable[int]) -> bool:
        return not self.lines.get(path, frozenset()).isdisjoint(lines)

    def entered(self, path: str, definition: Function | ast.ClassDef) -> bool:
        """For a class, whether any of its methods ran."""
        functions = (node for node in ast.walk(definition) if isinstance(node, Function))
        return any(self.ran(path, range(f.body[0].lineno, span(f).stop)) for f in functions)


@dataclass(frozen=True)
class Line:
    """A changed line: in HEAD, or in BASE if its hunk only deletes. 0 is a whole file."""

    hunk: Hunk
    number: int
    # `loaded`: an import or the like, which ran, but whose names nothing has used.
    state: Literal["executed", "loaded", "missed"]
    # Why a line that ran is `missed` all the same.
    reason: str = ""
    default: Default | None = None


def hides_lines(function: Function, coverage: Coverage) -> bool:
    """Python does not run a compiled function's lines, so its callers have to stand for it."""
    decorators = " ".join(map(ast.unparse, function.decorator_list))
    compiled = coverage.compiled and _COMPILERS.search(decorators)
    return bool(compiled or _ALWAYS_COMPILED.search(decorators))


class Reach:
    """`options` are BASE's and HEAD's flags."""

    def __init__(self, patch: Patch, options: Sequence[Sequence[Option]], device: str) -> None:
        self._patch, self._device = patch, device
        self._options = [{option.dest: option for option in side} for side in options]
        edited = {hunk.file for hunk in patch.hunks if hunk.removed and hunk.added}
        self._defaults = {f: changed_defaults(patch.base[f], patch.head[f]) for f in edited}

    def lines(self, base: Coverage, head: Coverage) -> list[Line]:
        return [line for hunk in self._patch.hunks for line in self._of(hunk, base, head)]

    def hunks(self, base: Coverage, head: Coverage) -> list[Hunk]:
        """Those of which either side executed something."""

        def executed(hunk: Hunk) -> bool:
            old = _Reading(self._patch.base, base, self._device)
            return any(
                line.state == "executed" or line.reason for line in self._of(hunk, base, head)
            ) or any(old.line(hunk, number).state == "executed" for number in hunk.removed)

        return list(filter(executed, self._patch.hunks))

    def _of(self, hunk: Hunk, base: Coverage, head: Coverage) -> Iterator[Line]:
        old = _Reading(self._patch.base, base, self._device)
        new = _Reading(self._patch.head, head, self._device)
        if not hunk.is_python:
            read = hunk.file in base.lines or hunk.file in head.lines
            yield Line(hunk, 0, "executed" if read else "missed")
        for number in () if hunk.added else hunk.removed:
            yield old.line(hunk, number)
        for number in hunk.added:
            line = new.line(hunk, number)
            default = self._defaults.get(hunk.file, {}).get(number)
            if default and line.state == "executed" and (why := self._unused(default, new)):
                line = Line(hunk, number, "missed", why, default)
            yield line

    def _unused(self, default: Default, head: "_Reading") -> str:
        if default.function:
            used = any(map(default.used_by, head.calls_of(default.function)))
            return "" if used else f"no call was seen to use the default of `{default.name}`"
        before, after = (options.get(default.name) for options in self._options)
        if not before or not after:
            return ""
        if before.default == after.default:
            return f"a default that --{after.names[0]}'s own default replaces"
        if all(flags.intersection(after.names) for flags in head.coverage.flags):
            return f"the default of --{after.names[0]}, which every job sets"
        if not any(head.uses(default.name)):
            return f"the default of --{after.names[0]}, which no job read"
        return ""


@dataclass(frozen=True)
class _Reading:
    """One side's sources beside its coverage."""

    tree: Tree
    coverage: Coverage
    device: str

    def line(self, hunk: Hunk, number: int) -> Line:
        path, source = hunk.file, self.tree[hunk.file]
        if (statement := source.owners.get(number)) is None:
            return Line(hunk, number, "executed" if path in self.coverage.lines else "missed")
        if not self._ran(path, statement, number):
            return Line(hunk, number, "missed")
        text = source.code[number]
        if self.device == "cpu" and _STREAMS.search(text):
            return Line(hunk, number, "missed", "needs a GPU: streams do nothing on a CPU")
        if text.lstrip().startswith("@") and _COMPILERS.search(text) and not self.coverage.compiled:
            return Line(hunk, number, "missed", "the jobs run with torch.compile off")
        if source.function_of(statement) or isinstance(statement, Function | ast.ClassDef):
            return Line(hunk, number, "executed")
        return Line(hunk, number, self._on_import(path, statement))

    def uses(self, name: str) -> Iterator[tuple[str, Statement]]:
        """The statements that ran, and that read this name."""
        for path, number in self.tree.mentions(name):
            if self.coverage.ran(path, [number]):
                statement = self.tree[path].owners.get(number)
                if statement and not isinstance(statement, Function | ast.ClassDef):
                    reads = (n for n in own_nodes(statement) if last_name(n) == name)
                    if any(not isinstance(getattr(n, "ctx", None), ast.Store) for n in reads):
                        yield path, statement

    def calls_of(self, function: Function) -> Iterator[ast.Call]:
        for _, statement in self.uses(function.name) if "__" not in function.name else ():
            calls = (node for node in own_nodes(statement) if isinstance(node, ast.Call))
            yield from (call for call in calls if last_name(call) == function.name)

    def _ran(self, path: str, statement: Statement, number: int) -> bool:
        source, coverage = self.tree[path], self.coverage
        function = statement if isinstance(statement, Function) else source.function_of(statement)
        if function and not coverage.entered(path, function):
            callers = self.uses(function.name) if hides_lines(function, coverage) else ()
            return any(self.tree[file].function_of(caller) for file, caller in callers)
        if isinstance(statement, ast.ClassDef):
            return self._is_used(path, statement)
        if isinstance(statement, Function | ast.Global | ast.Nonlocal):
            return True
        if function and isinstance(statement, ast.AnnAssign) and not statement.value:
            return True
        branch = branch_at(statement, number)
        choice = source.parents.get(branch) if branch else None
        if isinstance(choice, ast.IfExp) and branch is choice.body:
            # Python 3.11 reports the first line of `a if b else c` whichever way it goes.
            return coverage.ran(path, span(choice.body)[1:]) or any(
                job.ran(path, span(choice.test)) and not job.ran(path, span(choice.orelse))
                for job in coverage.parts or [coverage]
            )
        return coverage.ran(path, span(branch) if branch else own_lines(statement))

    def _on_import(
        self, path: str, statement: Statement
    ) -> Literal["executed", "loaded", "missed"]:
        owner = self.tree[path].parents[statement]
        names = bound_names(statement)
        targets = getattr(statement, "targets", [getattr(statement, "target", None)])
        if isinstance(owner, ast.ClassDef) and not self._is_used(path, owner):
            return "missed"
        if isinstance(statement, ast.Import | ast.ImportFrom):
            near = (file == path for name in names for file, _ in self.uses(name))
            return "executed" if any(near) else "loaded"
        if isinstance(statement, ast.If | ast.ExceptHandler | ast.Pass) or "__all__" in names:
            return "loaded"
        if not all(isinstance(target, ast.Name) for target in targets):
            return "executed"
        anywhere = isinstance(owner, ast.ClassDef)
        read = any(self._is_read(path, name, anywhere=anywhere) for name in names)
        return "executed" if read else "missed"

    def _is_used(self, path: str, definition: ast.ClassDef) -> bool:
        if self.coverage.entered(path, definition):
            return True
        has_methods = any(isinstance(node, Function) for node in definition.body)
        plain = not has_methods or bool(definition.decorator_list)
        return (
            plain
            and self.coverage.ran(path, own_lines(definition))
            and any(self.uses(definition.name))
        )

    def _is_read(self, path: str, name: str, *, anywhere: bool) -> bool:
        """Many modules have a `logger` of their own, so a reader must also name this one."""
        module = PurePosixPath(path.removesuffix("/__init__.py")).stem
        return any(
            anywhere or file == path or module in self.tree[file].text
            for file, _ in self.uses(name)
        )


def branch_at(statement: Statement, number: int) -> ast.expr | None:
    """The innermost part of a statement that has this line to itself, and may not be evaluated."""
    found = None
    for node in own_nodes(statement):
        match node:
            case ast.IfExp(test, body, orelse):
                always, maybe = [test], [body, orelse]
            case ast.BoolOp(values=[first, *others]):
                always, maybe = [first], others
            case ast.Lambda(body=body) if body.lineno > node.lineno:
                always, maybe = [], [body]
            case _:
                continue
        here = [part for part in (*always, *maybe) if number in span(part)]
        # Which way it went shows only if `else` has a line to itself.
        told = not isinstance(node, ast.IfExp) or node.orelse.lineno > span(node.test)[-1]
        if told and len(here) == 1 and here[0] in maybe and here[0].lineno > statement.lineno:
            found = here[0]
    return found
