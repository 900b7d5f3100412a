"""A function's source with everything that it uses, read without importing it."""

import ast
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lossgap.errors import CannotRun

# From a module's name to its source.
Reader = Callable[[str], str]

_ROOT = Path(__file__).resolve().parents[2]
# Plainer forms of what lossgap does in a roundabout way, which an excerpt need not repeat.
_PLAINER = {
    "lossgap": "from lossgap.patching import Around",
    "lossgap.errors": "BadInput = ValueError\nCannotRun = RuntimeError\n"
    "LossgapError = RuntimeError\ndef nearest(*_): return ''",
    "lossgap.worker.mcore.bridge": "import megatron.bridge.training.config as _config",
}


class _Untyped(ast.NodeTransformer):
    """Annotations and docstrings would only lengthen a reproducer, and pull in more names."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
        return self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        # A dataclass needs its fields' annotations, whatever they say.
        anything = ast.Name("object", ast.Load())
        node.body = [
            ast.AnnAssign(each.target, anything, each.value, 1)
            if isinstance(each, ast.AnnAssign)
            else self.visit(each)
            for each in node.body[bool(ast.get_docstring(node)) :]
        ] or [ast.Pass()]
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return ast.copy_location(plain, node)


def read_module(module: str, folders: Iterable[Path] = (_ROOT,)) -> str:
    stem = module.replace(".", "/")
    for file in (f / name for f in folders for name in (f"{stem}.py", f"{stem}/__init__.py")):
        if file.is_file():
            return f"{file.read_text(encoding='utf-8')}\n{_PLAINER.get(module, '')}"
    raise CannotRun(f"cannot find the source of {module}")


@functools.cache
def _definitions(source: str) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in _Untyped().visit(ast.parse(source)).body:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                found[name] = node
            case ast.Assign(targets=targets):
                names = (each for target in targets for each in ast.walk(target))
                found |= {each.id: node for each in names if isinstance(each, ast.Name)}
            case ast.Import(names=aliases):
                found |= {a.asname or a.name.partition(".")[0]: ast.Import([a]) for a in aliases}
            case ast.ImportFrom(module=origin, names=aliases):
                found |= {a.asname or a.name: ast.ImportFrom(origin, [a], 0) for a in aliases}
    return found


def _names_used(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ClassDef):
        parts = [*node.decorator_list, *node.bases, *node.body]
        return [name for part in parts for name in _names_used(part)]
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    local = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    local |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
    return [each.id for each in names if each.id not in local]


def closure(names: Iterable[str], read: Reader = read_module) -> list[tuple[str, str, ast.stmt]]:
    """The module, name and definition of each `module:name`, after those that it uses."""
    seen: set[tuple[str, str]] = set()
    sources = functools.cache(read)

    def visit(module: str, name: str) -> Iterator[tuple[str, str, ast.stmt]]:
        if (module, name) in seen:
            return
        seen.add((module, name))
        definitions = _definitions(sources(module))
        if (node := definitions.get(name)) is None:
            raise CannotRun(f"{module}:{name} is no function, class or constant to copy")
        if isinstance(node, ast.ImportFrom) and _is_ours(node):
            yield from visit(node.module or "", node.names[0].name)
            return
        for used in _names_used(node):
            if used in definitions:
                yield from visit(module, used)
        yield module, name, node

    return [found for name in names for found in visit(*name.split(":"))]


def _is_ours(node: ast.AST) -> bool:
    return _package_of(node) == "lossgap"


def _package_of(node: ast.AST) -> str:
    if isinstance(node, ast.ImportFrom):
        return (node.module or "").partition(".")[0]
    return node.names[0].name.partition(".")[0] if isinstance(node, ast.Import) else ""


def texts_of(nodes: Iterable[ast.stmt]) -> tuple[list[str], list[str]]:
    """The imports and the definitions, each once."""
    texts = {ast.unparse(node): bool(_package_of(node)) for node in nodes}
    imports = sorted(text for text, is_import in texts.items() if is_import)
    return imports, [text for text, is_import in texts.items() if not is_import]


def source_of(*functions: str) -> str:
    """Imports, then definitions, for these `module:function` names."""
    imports, definitions = texts_of(node for _, _, node in closure(functions))
    return "\n\n".join(["\n".join(imports), *definitions])


def in_one_module(found: list[tuple[str, str, ast.stmt]]) -> list[tuple[str, ast.stmt]]:
    """The definitions by module, checked to stand together, and importing Megatron when called."""
    homes: dict[str, str] = {}
    for module, name, node in found:
        if any(map(_is_ours, ast.walk(node))):
            raise CannotRun(f"{module}:{name} needs lossgap itself")
        if not _package_of(node) and homes.setdefault(name, module) != module:
            raise CannotRun(f"both {homes[name]} and {module} define {name}")
    late = {(m, name): node for m, name, node in found if _package_of(node) == "megatron"}
    kept = [(m, copy.deepcopy(node)) for m, name, node in found if (m, name) not in late]
    for module, node in kept:
        for part in node.body if isinstance(node, ast.ClassDef) else [node]:
            used = dict.fromkeys(_names_used(part))
            imports = [late[module, name] for name in used if (module, name) in late]
            if isinstance(part, ast.FunctionDef):
                part.body[:0] = imports
            elif imports:
                raise CannotRun(f"{module} uses Megatron as it is imported")
    return kept


def megatron_names(function: str) -> list[str]:
    """What the function and its helpers import from Megatron, as `module:name`."""
    return [
        f"{node.module}:{alias.name}"
        for _, _, definition in closure([function])
        for node in ast.walk(definition)
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("megatron.")
        for alias in node.names
    ]
