"""The changed lines that no job executed, and why."""

import ast
import re
from collections.abc import Iterable, Mapping

from lossgap.diffing.guards import enclosing_guards, paths_to
from lossgap.diffing.hunks import Patch
from lossgap.diffing.reach import Coverage, Line
from lossgap.diffing.results import Unexecuted
from lossgap.diffing.sources import Function

_INFERENCE = re.compile(r"inference|text_generation|/export/|/resharding/", re.IGNORECASE)
_GPU = re.compile(
    r"cuda_?graph|transformer_engine|HAVE_(TE|APEX|TRITON)|is_te_min|\bTE[A-Z]|fp[48]|triton|nccl"
    r"|deep_?ep|flash_|/ssm/|fsdp|offload",
    re.IGNORECASE,
)
_LONGEST_CONDITION = 100


def unexecuted(
    patch: Patch,
    missed: Iterable[Line],
    coverage: tuple[Coverage, Coverage],
    tried: Mapping[Line, str],
    device: str,
) -> list[Unexecuted]:
    """One entry for each file and reason. `tried` says what came of trying a line's flags."""
    groups: dict[tuple[str, str], set[int]] = {}
    for line in missed:
        hunk = line.hunk
        reason = line.reason or known_reason(patch, line, device) or tried.get(line)
        reason = reason or _blocker(patch, line, coverage[bool(hunk.added)])
        if hunk.removed and not hunk.added:
            reason = f"deleted code; {reason}"
        numbers = [line.number] if hunk.added else hunk.lines
        groups.setdefault((hunk.file, reason), set()).update(numbers)
    return [
        Unexecuted(file=file, lines=sorted(lines), reason=reason)
        for (file, reason), lines in groups.items()
    ]


def known_reason(patch: Patch, line: Line, device: str) -> str:
    """Why no flag would help, as far as the names around the line tell."""
    file = line.hunk.file
    if not line.hunk.is_python:
        return "not Python, and no job read it"
    source = (patch.head if line.hunk.added else patch.base)[file]
    statement = source.owners.get(line.number)
    if isinstance(statement, ast.Raise):
        return "only raises an error"
    around = [file]
    if statement:
        function = statement if isinstance(statement, Function) else source.function_of(statement)
        around += [
            source.scope_of(statement),
            *map(ast.unparse, function.decorator_list if function else ()),
        ]
        guards = enclosing_guards(source, file, statement)
        around += [text for guard in guards for text in _required(guard.test, guard.wanted)]
    if any(map(_INFERENCE.search, around)):
        return "inference only"
    if device == "cpu" and any(map(_GPU.search, around)):
        return "needs a GPU"
    return "the jobs bring their own tokenizer" if "/tokenizers/" in file else ""


def _required(test: ast.expr, wanted: bool) -> list[str]:
    """The parts of a condition that have to be on."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return _required(operand, not wanted)
        case ast.BoolOp(operator, values):
            every = isinstance(operator, ast.And) == wanted
            return [text for value in values for text in _required(value, wanted)] if every else []
        case ast.Compare(_, [how], [ast.Constant(None | "none")]):
            wanted = wanted == isinstance(how, ast.IsNot | ast.NotEq)
        case ast.Compare(_, [ast.NotEq() | ast.NotIn()]):
            wanted = not wanted
    return [ast.unparse(test)] if wanted else []


def _blocker(patch: Patch, line: Line, coverage: Coverage) -> str:
    file, tree = line.hunk.file, patch.head if line.hunk.added else patch.base
    if file not in coverage.lines:
        return "no job imports this file"
    statement = tree[file].owners.get(line.number)
    if statement is None:
        return ""
    definitions = (
        n
        for n in (statement, *tree[file].above(statement))
        if isinstance(n, Function | ast.ClassDef)
    )
    definition = next(definitions, None)
    if definition and not coverage.entered(file, definition):
        return f"no job uses {tree[file].scope_of(definition)}"
    if not isinstance(definition, Function) and coverage.ran(file, [statement.lineno]):
        return "set on import, but no job read it"
    paths = paths_to(tree, coverage, file, line.number)
    condition = str(paths[0][-1]) if paths else ""
    return condition if 0 < len(condition) <= _LONGEST_CONDITION else "no job took this branch"
