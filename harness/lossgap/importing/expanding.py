"""The words that a piece of shell syntax expands to, given the variables so far."""

import re
from collections.abc import Iterator, Mapping

from tree_sitter import Node

from lossgap.errors import BadInput
from lossgap.importing.arithmetic import calculate
from lossgap.importing.unknowns import unknown

# Inside an expansion, this marks where one word ends and the next begins.
_BREAK = "\ue002"
_LONGEST_VALUE = 2**20
_EXPANSIONS = ("simple_expansion", "expansion", "arithmetic_expansion", "command_substitution")
_PARAMETER = re.compile(r"\$\{?(\w+|[@*])(?:\[([@*]|\d+)\])?(:?[-=+?])?")


def text_of(node: Node) -> str:
    return (node.text or b"").decode()


class Variables:
    """Each is a list, as in bash, where a plain value is an array of one."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = given
        self.values = {name: [value] for name, value in given.items()}

    def assign(self, name: str, value: list[str]) -> None:
        if sum(len(item) + 1 for item in value) > _LONGEST_VALUE:
            raise BadInput(f"${name} grows past {_LONGEST_VALUE} characters")
        if name not in self.given:
            self.values[name] = value

    def words(self, node: Node) -> list[str]:
        expanded = self._expand(node, quoted=False)
        return [word for word in expanded.split(_BREAK) if word]

    def string(self, node: Node) -> str:
        """As in an assignment, where nothing is split."""
        return self._expand(node, quoted=True).replace(_BREAK, " ")

    def _expand(self, node: Node, quoted: bool) -> str:
        text = text_of(node)
        if node.type in _EXPANSIONS:
            # The grammar counts the blanks before an expansion in a string as part of it.
            value = text[: len(text) - len(text.lstrip())] + self._substitute(node, text.lstrip())
            return value if quoted else re.sub(r"\s+", _BREAK, value)
        if node.type == "raw_string":
            return text[1:-1]
        if node.type == "string":
            return "".join(self._between_quotes(node))
        if node.type in ("concatenation", "command_name"):
            return "".join(self._expand(part, quoted) for part in node.children)
        return re.sub(r"\\(.)", r"\1", text.replace("\\\n", ""))

    def _between_quotes(self, node: Node) -> Iterator[str]:
        raw, done = node.text or b"", 1
        for part in [*(child for child in node.children if child.type in _EXPANSIONS), None]:
            end = part.start_byte - node.start_byte if part else len(raw) - 1
            yield re.sub(r'\\\n|\\([$`"\\])', lambda m: m[1] or "", raw[done:end].decode())
            if part:
                yield self._expand(part, quoted=True)
                done = part.end_byte - node.start_byte

    def _substitute(self, node: Node, text: str) -> str:
        if node.type == "arithmetic_expansion":
            names = {name: value[0] for name, value in self.values.items() if value}
            result = calculate(re.sub(r"[${}]", "", text), names)
            missing = (name for name in re.findall(r"[A-Za-z_]\w*", text) if name not in names)
            return str(result) if isinstance(result, int) else unknown(next(missing, "(...)"))
        parameter = _PARAMETER.match(text)
        if not parameter or not (parameter[3] or text[parameter.end() :] in ("", "}")):
            return unknown("(...)")
        name, index, operator = parameter.groups()
        value = self._lookup(name, index)
        is_set = bool(value) if operator and ":" in operator else value is not None
        if operator and operator[-1] != "?" and is_set == (operator[-1] == "+"):
            value = "".join(self.string(part) for part in node.named_children[1:])
            if operator[-1] == "=":
                self.assign(name, [value])
        elif operator and operator[-1] == "+":
            return ""
        return unknown(name) if value is None else value

    def _lookup(self, name: str, index: str | None) -> str | None:
        items = self.values.get("@" if name == "*" else name)
        if items is None:
            return None
        if (index or name) in ("@", "*"):
            return _BREAK.join(items)
        return "".join(items[int(index or 0) :][:1])
