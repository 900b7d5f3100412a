"""What `lossgap compare` prints: the settings that differ, the verdict, then where to look."""

import textwrap

from msgspec.structs import replace

from lossgap.report.terminal import Row, evidence, headline, rows_text, sensitivity_text
from lossgap.verdicts.model import Comparison, Setting, Verdict

_MOST_SETTINGS = 30
_WIDTH = 84


def compared_text(comparison: Comparison) -> str:
    rows = [("steps", f"{comparison.steps_compared} compared")]
    rows += evidence(replace(comparison, sensitivity={}), "B", "A")
    rows += [("diagnosis", shape.text) for shape in comparison.diagnosis]
    if comparison.sensitivity:
        rows.append(("would catch", _sensitivity(comparison)))
    rows += [("note", note) for note in comparison.notes]
    rows = [(label, text if label == "details" else _wrapped(text)) for label, text in rows]
    blocks = [f"{headline(comparison)}\n{rows_text(rows)}"]
    if settings := _settings(comparison):
        blocks.insert(0, f"settings that differ (A -> B)\n{rows_text(settings)}")
    return "\n\n".join(blocks)


def printable(text: str) -> str:
    """Text from a user's file must not move the cursor or start a line of its own."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False)


def _sensitivity(comparison: Comparison) -> str:
    if comparison.verdict is Verdict.IDENTICAL and any(comparison.sensitivity.values()):
        return "any change in the digits that both files hold"
    return sensitivity_text(comparison)


def _settings(comparison: Comparison) -> list[Row]:
    telling = [setting for setting in comparison.config if not setting.incidental]
    changed = [setting for setting in telling if None not in (setting.a, setting.b)]
    lone = [setting for setting in telling if None in (setting.a, setting.b)]
    shown = changed + lone[: max(_MOST_SETTINGS - len(changed), 0)]
    lines = [_change(setting) for setting in shown]
    if hidden := len(telling) - len(shown):
        lines.append(f"and {hidden} more that only one side has (--json lists them)")
    incidental = [setting.name for setting in comparison.config if setting.incidental]
    rows = [
        ("versions", "\n".join(map(_change, comparison.versions))),
        ("config", "\n".join(lines)),
        ("incidental", _wrapped(", ".join(incidental))),
    ]
    return [row for row in rows if row[1]]


def _change(setting: Setting) -> str:
    a, b = ("(not set)" if v is None else _shortened(v) for v in (setting.a, setting.b))
    return printable(f"{setting.name}: {a} -> {b}")


def _shortened(value: str) -> str:
    return value if len(value) <= 120 else f"{value[:58]} .. {value[-58:]}"
