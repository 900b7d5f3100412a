"""The commands that a shell script would run, found by reading it. Nothing is executed.

Variables, arrays, conditions, functions, `eval` and `bash -c` are followed. A loop is read once.
"""

import operator
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from lossgap.errors import BadInput
from lossgap.importing.expanding import Variables, text_of
from lossgap.importing.unknowns import shown, unknowns_in, without_unknowns

_MOST_STATEMENTS = 50_000
_NUMERIC: dict[str, Callable[[Any, Any], bool]] = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "gt", "ge", "lt", "le")
}
# What copying from a terminal, a web page or Markdown leaves behind.
_DEBRIS = (
    (re.compile(r"^(```\w*[ \t]*$|\$ (?=\w))", re.MULTILINE), ""),
    (re.compile("\u00a0"), " "),
    (re.compile(r"\\[ \t]+$", re.MULTILINE), r"\\"),
    (re.compile(r"\\\s*\Z"), ""),
)


class Script:
    def __init__(self, text: str, given: Mapping[str, str]) -> None:
        self.commands: list[list[str]] = []
        self.notes: list[str] = []
        self._variables = Variables(given)
        self._functions: dict[str, Node] = {}
        self._statements = 0
        for debris, replacement in _DEBRIS:
            text = debris.sub(replacement, text)
        try:
            self._read(text)
        except RecursionError:
            raise BadInput("its functions or quotes are nested too deeply") from None

    def _read(self, text: str) -> None:
        node = root = Parser(Language(tree_sitter_bash.language())).parse(text.encode()).root_node
        if root.has_error:
            while inner := next((child for child in node.children if child.has_error), None):
                node = inner
            line = text.split("\n")[node.start_point.row].strip()[:80]
            raise BadInput(f"line {node.start_point.row + 1} is not readable as shell: {line}")
        self._follow(root)

    def _follow(self, node: Node) -> bool:
        """Whether the statement would succeed, as far as can be told."""
        self._statements += 1
        if self._statements > _MOST_STATEMENTS:
            raise BadInput(f"it runs more than {_MOST_STATEMENTS} statements")
        parts = node.named_children
        match node.type:
            case "variable_assignment":
                self._assign(node)
            case "command":
                return self._command(parts)
            case "function_definition":
                self._functions[text_of(parts[0])] = parts[-1]
            case "test_command":
                return bool(parts) and self._holds(parts[0])
            case "negated_command":
                return not self._follow(parts[0])
            case "list":
                first = self._follow(parts[0])
                return (
                    self._follow(parts[-1]) if first == (node.children[1].type == "&&") else first
                )
            case "if_statement" | "elif_clause":
                return self._branch(node)
            case "case_statement":
                self._choose(self._known(parts[0]), parts[1:])
            case "for_statement":
                values = node.children_by_field_name("value")
                words = [word for value in values for word in self._variables.words(value)]
                self._variables.assign(text_of(parts[0]), words[:1])
                self._note(f"a loop over ${text_of(parts[0])} was read for its first value only")
                self._follow(parts[-1])
            case "while_statement" | "file_redirect" | "heredoc_redirect":
                # A `while` in a launch script waits for something, or parses arguments we lack.
                pass
            case "redirected_statement":
                return self._redirected(parts)
            case _:
                return all([self._follow(part) for part in parts])  # noqa: C419
        return True

    def _assign(self, node: Node) -> None:
        name, value = text_of(node.children[0]), node.child_by_field_name("value")
        before = self._variables.values.get(name, []) if node.children[1].type == "+=" else []
        if value and value.type == "array":
            items = [item for item in value.named_children if item.type != "comment"]
            words = [word for item in items for word in self._variables.words(item)]
            self._variables.assign(name, before + words)
        else:
            added = self._variables.string(value) if value else ""
            self._variables.assign(name, ["".join(before[:1]) + added, *before[1:]])

    def _redirected(self, parts: list[Node]) -> bool:
        if parts[0].type != "command":
            return self._follow(parts[0])
        # The grammar takes the words after `> log` for more files.
        later = [
            word for part in parts[1:] for word in part.children_by_field_name("destination")[1:]
        ]
        return self._command([*parts[0].named_children, *later])

    def _command(self, parts: list[Node]) -> bool:
        spoken = [p for p in parts if p.type not in ("variable_assignment", "comment")]
        words = [word for part in spoken for word in self._variables.words(part)]
        name = words[0] if words else "true"
        shell = next((at for at, w in enumerate(words) if re.fullmatch(r"(.*/)?(ba|z)?sh", w)), -1)
        inline = [at for at, w in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c", w)]
        if name in self._functions:
            self._call(self._functions[name], words[1:])
        elif name == "eval":
            self._read(" ".join(words[1:]))
        elif name in ("source", "."):
            self._note(f"`{shown(' '.join(words[:2]))}` was not followed")
        elif inline and 0 <= shell < inline[-1]:
            self._read(words[inline[-1] + 1])
        elif name.startswith("--") and self.commands:
            # Flags pasted one to a line, with no backslashes.
            self.commands[-1] += words
        elif words and name not in ("echo", "printf"):
            self.commands.append(words)
        return name != "false"

    def _call(self, body: Node, arguments: list[str]) -> None:
        values = self._variables.values
        outer = {name: values.pop(name) for name in list(values) if re.fullmatch(r"\d+|@", name)}
        inner = {str(at): [word] for at, word in enumerate(arguments, 1)} | {"@": arguments}
        values |= inner
        self._follow(body)
        for name in inner:
            values.pop(name, None)
        values |= outer

    def _branch(self, node: Node) -> bool:
        """Whether one of the branches was taken."""
        then = [child.type for child in node.children].index("then")
        conditions = [c for c in node.children[:then] if c.is_named and c.type != "comment"]
        rest = [child for child in node.children[then:] if child.is_named]
        others = [child for child in rest if child.type in ("elif_clause", "else_clause")]
        if not self._follow(conditions[-1]):
            return any(self._follow(other) for other in others)
        for statement in rest[: len(rest) - len(others)]:
            self._follow(statement)
        return True

    def _choose(self, subject: str, items: list[Node]) -> None:
        for item in items:
            patterns = item.children_by_field_name("value")
            if any(fnmatchcase(subject, self._variables.string(p)) for p in patterns):
                for statement in item.named_children[len(patterns) :]:
                    self._follow(statement)
                return

    def _holds(self, test: Node) -> bool:
        if test.type == "parenthesized_expression":
            return self._holds(test.named_children[0])
        if test.type == "unary_expression":
            how, operand = text_of(test.children[0]), test.children[-1]
            if how == "!":
                return not self._holds(operand)
            # Files are taken to be there.
            return how not in ("-n", "-z") or bool(self._known(operand)) == (how == "-n")
        if test.type != "binary_expression":
            return bool(self._known(test))
        first, how, last = test.children[0], text_of(test.children[1]), test.children[-1]
        if how in ("&&", "-a", "||", "-o"):
            return (all if how in ("&&", "-a") else any)(map(self._holds, (first, last)))
        left, right = self._known(first), self._known(last)
        if how in _NUMERIC:
            numbers = [int(s) if re.fullmatch(r"-?\d{1,18}", s) else 0 for s in (left, right)]
            return _NUMERIC[how](*numbers)
        if how not in ("=", "==", "!="):
            self._note(f"`{text_of(test)}` was taken as false")
            return False
        return fnmatchcase(left, right) == (how != "!=")

    def _known(self, node: Node) -> str:
        text = self._variables.string(node)
        for name in unknowns_in(text):
            self._note(f"a condition took ${name} as empty")
        return without_unknowns(text)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
