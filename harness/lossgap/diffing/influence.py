"""Which jobs a change can alter, going by what each executed on BASE.

A job is out of reach if it entered no changed function, and used no name that is now defined
otherwise. Running a module can do more than define names, which one job on HEAD has to rule out.
"""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from lossgap.diffing.hunks import Patch
from lossgap.diffing.reach import Coverage, hides_lines
from lossgap.diffing.sources import (
    Function,
    Source,
    Statement,
    bound_names,
    is_docstring,
    own_lines,
    own_nodes,
)

# Any other decorator may put its function where no name leads to it.
_PLAIN_DECORATOR = re.compile(
    r"method|property|setter|override|dataclass|cache|contextmanager|no_grad|inference_mode|jit"
    r"|autotune|heuristics|internal_api|nvtx|wraps"
)
# Among a module's definitions: all that is run for its effect.
_EFFECTS = ""


class Influence:
    def __init__(self, patch: Patch, device: str) -> None:
        self._patch, self._tree, self._device = patch, patch.base, device
        self._files = list(dict.fromkeys(hunk.file for hunk in patch.hunks))
        self._opaque = any(
            not file.endswith(".py") or patch.base[file].broken or patch.head[file].broken
            for file in self._files
        )
        # By file: BASE's functions whose bodies change, and the names that are defined otherwise.
        self._bodies = {} if self._opaque else {f: self._changed_bodies(f) for f in self._files}
        self._names = {} if self._opaque else {f: self._redefined(f) for f in self._files}

    @property
    def on_import(self) -> bool:
        """Whether the change is in what some module runs as it is imported."""
        return any(
            _definitions(self._tree[file]) != _definitions(self._patch.head[file])
            for file in self._names
        )

    def reaches(self, job: Coverage) -> bool:
        """Whether a job that ran so on BASE could run otherwise on HEAD."""
        if self._opaque:
            return True
        bodies = ((file, each) for file, found in self._bodies.items() for each in found)
        if any(file in job.lines and _entered(job, file, each) for file, each in bodies):
            return True
        for file, names in self._names.items():
            if file not in self._tree.target.sources and self._is_sought(job, file):
                return True
            if file in job.lines and (_EFFECTS in names or self._any_used(job, file, names)):
                return True
        return False

    def carried_over(self, job: Coverage, before: Coverage, after: Coverage) -> Coverage:
        """For a job out of reach: its lines by their numbers in HEAD, and what HEAD's imports add.

        `before` and `after` are those of a job that ran on both targets.
        """
        lines = {path: ran for path, ran in after.lines.items() if path not in before.lines}
        lines |= job.lines
        for path, numbers in self._patch.renumbering.items():
            if path in job.lines:
                new = after.lines.get(path, frozenset()).difference(numbers.values())
                lines[path] = new.union(numbers[n] for n in job.lines[path] if n in numbers)
        return Coverage(lines, job.flags, job.compiled)

    def _changed_bodies(self, file: str) -> list[Function]:
        old, new = self._tree[file], self._patch.head[file]
        hunks = [hunk for hunk in self._patch.hunks if hunk.file == file]
        scopes = {
            source.scope_of(source.owners[line])
            for hunk in hunks
            for source, lines in ((old, hunk.removed), (new, hunk.added))
            for line in lines
            if line in source.owners
        }
        return [
            each
            for each in _outermost_functions(old)
            if any(f"{scope}.".startswith(f"{old.scope_of(each)}.") for scope in scopes)
            and (
                self._device != "cpu"
                or "triton" not in str([*map(ast.unparse, each.decorator_list)])
            )
        ]

    def _redefined(self, file: str) -> set[str]:
        """Only new code can read a new name, unless it hides one that came from elsewhere."""
        old, new = _definitions(self._tree[file]), _definitions(self._patch.head[file])
        changed = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
        if "*" in changed:
            return {_EFFECTS}
        hiding = {name for name in changed if "*" in old or hasattr(builtins, name)}
        return (changed & {_EFFECTS, *old} | hiding) - {"__all__"}

    def _is_sought(self, job: Coverage, file: str) -> bool:
        """Whether BASE already tried to import a file that only HEAD has."""
        path = PurePosixPath(file.removesuffix("/__init__.py"))
        return any(
            job.ran(user, [line]) and path.parent.name in f"{user} {self._tree[user].text}"
            for user, line in self._tree.mentions(path.stem)
            if "import" in self._tree[user].lines[line - 1]
        )

    def _any_used(self, job: Coverage, file: str, names: set[str]) -> bool:
        classes = (n for n in ast.walk(self._tree[file].tree) if isinstance(n, ast.ClassDef))
        if any(each.name in names and job.entered(file, each) for each in classes):
            return True
        waiting, seen = list(names), set(names)
        while waiting:
            name = waiting.pop()
            for path, statement in self._statements_with(job, name):
                heirs = _heirs(statement, name)
                if heirs is None or (
                    isinstance(statement, Function) and _entered(job, path, statement)
                ):
                    return True
                if isinstance(statement, ast.ClassDef) and job.entered(path, statement):
                    return True
                waiting += heirs - seen
                seen |= heirs
        return False

    def _statements_with(self, job: Coverage, name: str) -> Iterator[tuple[str, Statement]]:
        for path, line in self._tree.mentions(name):
            if path in job.lines and line in self._tree[path].code:
                statement = self._tree[path].owners.get(line)
                if statement and job.ran(path, own_lines(statement)):
                    yield path, statement


def _heirs(statement: Statement, name: str) -> set[str] | None:
    """The names through which a statement hands `name` on; None if it uses the value."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {each.asname for each in statement.names if each.name == name and each.asname}
    if isinstance(statement, ast.ClassDef):
        return {statement.name}
    if isinstance(statement, Function) or "__all__" in bound_names(statement):
        return set()
    reads = (
        node
        for node in own_nodes(statement)
        if name in (getattr(node, key, None) for key in ("id", "attr", "value"))
    )
    stored = all(isinstance(getattr(node, "ctx", None), ast.Store) for node in reads)
    return set() if stored and not isinstance(statement, ast.AugAssign) else None


def _entered(job: Coverage, file: str, function: Function) -> bool:
    return job.entered(file, function) or hides_lines(function, job)


def _outermost_functions(source: Source) -> list[Function]:
    functions = (node for node in ast.walk(source.tree) if isinstance(node, Function))
    return [each for each in functions if not source.function_of(each)]


def _definitions(source: Source) -> dict[str, list[str]]:
    """For each name of a module, all that defines it, short of the bodies of functions."""
    found: dict[str, list[str]] = defaultdict(list)

    def read(node: ast.AST, context: str, owner: str | None) -> None:
        if is_docstring(node) or isinstance(node, ast.Pass):
            return
        if isinstance(node, Function | ast.ClassDef):
            decorators = [ast.unparse(each) for each in node.decorator_list]
            plain = all(map(_PLAIN_DECORATOR.search, decorators))
            parts = [node.args] if isinstance(node, Function) else [*node.bases, *node.keywords]
            text = f"{context} {decorators} {node.name} {list(map(ast.unparse, parts))}"
            for name in (owner or node.name, *([] if plain else [_EFFECTS])):
                found[name].append(text)
            for child in node.body if isinstance(node, ast.ClassDef) else ():
                read(child, context, owner or node.name)
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            # Whether one import of a `try` fails decides about the others.
            heads = node.body if isinstance(node, ast.Try) else [getattr(node, "test", None)]
            head = [ast.unparse(each) for each in heads if each]
            for field in ("body", "handlers", "orelse", "finalbody"):
                for child in getattr(node, field, ()):
                    read(child, f"{context} {head} {field}", owner)
        elif isinstance(node, ast.Import | ast.ImportFrom) and not owner:
            for each in node.names:
                origin = f"{getattr(node, 'level', '')} {getattr(node, 'module', '')} {each.name}"
                found[each.asname or each.name.partition(".")[0]].append(f"{context} {origin}")
        else:
            targets = getattr(node, "targets", [getattr(node, "target", None)])
            named = [each.id if isinstance(each, ast.Name) else _EFFECTS for each in targets]
            for name in [owner] if owner else named:
                found[name].append(f"{context} {ast.unparse(node)}")

    for statement in source.tree.body:
        read(statement, "", None)
    return found
