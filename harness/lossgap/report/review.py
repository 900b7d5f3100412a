"""The review of a golden update, in text that is also Markdown for a pull request."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from lossgap.report.comparing import printable
from lossgap.report.fences import inline
from lossgap.report.tables import table_text
from lossgap.verdicts.review import Change, Reviewed


def counts(entries: Sequence[Reviewed]) -> dict[str, int]:
    found = Counter(entry.change for entry in entries)
    return {change.value: found[change] for change in Change}


def review_text(entries: Sequence[Reviewed]) -> str:
    tally = ", ".join(f"{n} {name.replace('-', ' ')}" for name, n in counts(entries).items() if n)
    blocks = [f"{len(entries)} goldens: {tally}"]
    listed = [entry for entry in entries if entry.change is not Change.UNCHANGED]
    folder = posixpath.commonpath([posixpath.dirname(entry.path) for entry in listed] or [""])
    if folder:
        blocks.append(f"Paths are under {inline(printable(folder))}.")
    for change in Change:
        rows = [
            [
                inline(printable(entry.path.removeprefix(folder + "/"))),
                "" if entry.largest_gap is None else f"{entry.largest_gap:.1e}",
                re.sub(r"([\\`*<\[&])", r"\\\1", printable(entry.why)),
            ]
            for entry in listed
            if entry.change is change
        ]
        if rows:
            blocks.append(f"## {change.replace('-', ' ').capitalize()} ({len(rows)})")
            blocks.append(table_text(["file", "largest gap", "why"], rows))
    return "\n\n".join(blocks)
