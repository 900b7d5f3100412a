"""Strict YAML, and schema errors that name the file, the key and the nearest valid name."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from lossgap.errors import BadInput, nearest
from lossgap.files import read_text

T = TypeVar("T")

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
}


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars (`1e-3` is a number, `off` a word), and no duplicate keys."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key '{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _tag, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), None)


def read_mapping(path: Path) -> dict[str, Any]:
    """The file's keys, after its `format` has been checked and removed."""
    try:
        document = yaml.load(read_text(path), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadInput(f"{path}: not readable as YAML: {error}") from None
    if not isinstance(document, dict):
        found = "nothing" if document is None else f"a {type(document).__name__}"
        raise BadInput(f"{path}: expected keys and values, found {found}")
    version = document.pop("format", 1)
    if version not in (1, "1"):
        raise BadInput(f"{path}: format: {version!r} is unknown; this lossgap reads format 1")
    return document


def convert(value: Any, schema: type[T], path: Path, key: str = "") -> T:
    """`value`, which stood at `key` in the file, as a `schema`."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at ")
        inner = location.rpartition("`$")[2].rstrip("`")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
            problem = f"unknown key '{unknown[1]}'. {nearest(unknown[1], _names(schema, inner))}"
        elif wrong := re.fullmatch(r"Invalid enum value '(.*)'", problem):
            problem = f"unknown value '{wrong[1]}'. {nearest(wrong[1], _names(schema, inner))}"
        where = (key + inner).lstrip(".")
        raise BadInput(": ".join(filter(None, (str(path), where, problem)))) from None


def _names(schema: type, location: str) -> list[str]:
    """The keys, or the values, that are valid at a location such as `.job.data`."""
    node: Any = msgspec.inspect.type_info(schema)
    for part in re.findall(r"\w+|\[[^]]*]", location):
        if part.startswith("["):
            node = getattr(node, "item_type", None) or node.value_type
        else:
            node = next(field.type for field in node.fields if field.encode_name == part)
        if isinstance(node, msgspec.inspect.UnionType):
            node = node.types[0]
    if isinstance(node, msgspec.inspect.LiteralType):
        return [str(value) for value in node.values]
    return [field.encode_name for field in node.fields]
