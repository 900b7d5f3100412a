"""A diff as text and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from lossgap.diffing.results import Cause, Culprit, Diff, Unexecuted
from lossgap.report.terminal import Row, evidence, one_line, rows_text, untested_rows
from lossgap.traces.schema import kind_of

_MOST_NAMES = 6
_MOST_HUNKS = 8
_MOST_HUNK_LINES = 14
_MOST_UNEXECUTED = 15
_TRACEBACK_LINES = 5
_LONGEST_REASON = 200
_EVIDENCE = {
    "invariant",
    "tensor",
    "head",
    "base",
    "distance",
    "what",
    "then",
    "why",
    "error",
    "details",
}
_WORDS = {"crashed": "newly crashing", "rounding": "within rounding", "differs": "also differing"}
_MEANINGS = {
    "crashed": "HEAD fails on a job that BASE trains",
    "changed": "HEAD does not train as BASE does",
    "mended": "a job that goes wrong on BASE is sound on HEAD",
    "rounding": "bits differ, by no more than rounding explains",
    "identical": "every recorded bit is the same",
    "not-executed": "no job executed a changed line, so the change is untested",
    "inconclusive": "a job that BASE trains could not be judged on HEAD",
}
# Where a change arises if every submodule's passes agree, by the first value that differs.
_ELSEWHERE = {
    "batch": "the data",
    "grad": "the gradients after the backward pass, as they are summed and scaled",
    "optimizer": "the optimizer's step",
    "param": "the optimizer's step",
    "initial": "the weights that Megatron draws",
}


def headline(diff: Diff) -> str:
    verdict = diff.verdict
    title = {"crashed": "newly crashing", "rounding": "changed within rounding"}.get(verdict)
    text = f"{title or verdict.replace('-', ' ')}: {_MEANINGS[verdict]}"
    if verdict == "identical" and not diff.hunks:
        return "identical: the code under megatron/ is the same, so nothing was trained"
    if verdict in ("identical", "rounding") and diff.unexecuted:
        text += ", but some changed lines were not executed"
    counted = [job for job in diff.jobs if diff.counts(job)]
    if counted and all(map(diff.intent_for, counted)):
        return f"{text}, as intended"
    return text + " (--exact forbids that)" * (verdict == "rounding" and diff.exact)


def diff_text(diff: Diff, extra: Sequence[Row] = ()) -> str:
    blocks = [f"{headline(diff)}\n{rows_text([*summary_rows(diff), *extra])}"]
    blocks += [cause_text(diff, cause) for cause in diff.causes]
    if diff.unexecuted:
        blocks.append(f"not executed\n{_indented(unexecuted_lines(diff, _MOST_UNEXECUTED))}")
    return "\n\n".join(blocks)


def summary_rows(diff: Diff) -> list[Row]:
    rows = [("base", diff.base), ("head", diff.head)]
    if not diff.hunks:
        return rows
    rows.append(
        ("executed", f"{diff.executed_lines} of {_counted(diff.changed_lines, 'changed line')}")
    )
    counts = Counter(_WORDS.get(job.outcome, job.outcome) for job in diff.jobs)
    counts["out of the change's reach"] = len(diff.unaffected)
    counts["left to --all"] = diff.spared
    counts["not run"] = len(diff.skipped)
    tally = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    rows.append(("jobs", f"{tally} ({diff.device})"))
    for outcome, jobs in groupby(filter(diff.counts, diff.jobs), lambda job: job.outcome):
        rows.append((outcome, _some([job.name for job in jobs])))
    if diff.verdict == "rounding":
        rounded = [job for job in diff.jobs if job.outcome == "rounding"]
        job = max(
            rounded, key=lambda job: (job.job.precision == "fp32", job.comparison.band_used or 0)
        )
        caught = dict(evidence(job.comparison, "head", "base")).get("would catch", "")
        rows.append(("would catch", f"{caught} ({job.name})"))
    rows += [("intended", " ".join([*intent.jobs, intent.reason])) for intent in diff.intents]
    rows += [("not judged", f"{s.name}: {s.reason}") for s in diff.skipped if s.unjudged][:3]
    notes = {job.note: f"{job.name}: {job.note}" for job in reversed(diff.jobs) if job.note}
    rows += [("note", note) for note in (*reversed(notes.values()), *diff.notes)]
    return rows + untested_rows(diff.device) * (diff.verdict in ("identical", "rounding"))


def cause_text(diff: Diff, cause: Cause) -> str:
    return "\n".join([*hunk_blocks(cause.culprits), rows_text(cause_rows(diff, cause))])


def cause_rows(diff: Diff, cause: Cause) -> list[Row]:
    job = next(job for job in diff.jobs if job.name == cause.job)
    comparison = cause.comparison
    rows = [("job", f"{job.name} ({job.made_of})" if job.made_of else job.name)]
    if where := origin_text(cause):
        rows.append(("begins in", where))
    shown = dict(evidence(comparison, "head", "base"))
    if "tensor" in shown:
        shown["tensor"] += f", at step {comparison.first_step}"
    if "details" in shown:
        shown["details"] = "\n".join(shown["details"].splitlines()[-_TRACEBACK_LINES:])
    if "error" in shown:
        shown["error"] = f"on {'BASE' if cause.outcome == 'mended' else 'HEAD'}, {shown['error']}"
    rows += [row for row in shown.items() if row[0] in _EVIDENCE]
    return rows + [("hunks", cause.doubt)] * bool(cause.doubt)


def origin_text(cause: Cause) -> str:
    if origin := cause.origin:
        return f"{origin.module or 'the model, outside its submodules'}, {origin.during}"
    kind = kind_of(cause.comparison.first_tensor or "")
    return _ELSEWHERE.get(kind, "") if cause.watched else ""


def hunk_blocks(culprits: Sequence[Culprit], most: int = _MOST_HUNKS) -> list[str]:
    blocks = [f"{culprit_title(each)}\n{_indented(hunk_lines(each))}".rstrip() for each in culprits]
    return _cut(blocks, most, "hunk")


def culprit_title(culprit: Culprit) -> str:
    return place(culprit) + (f" in {culprit.function}" if culprit.function else "")


def hunk_lines(culprit: Culprit, most: int = _MOST_HUNK_LINES) -> list[str]:
    code = textwrap.dedent("\n".join(line[1:] for line in culprit.text)).split("\n")
    lines = [f"{line[0]} {rest}" for line, rest in zip(culprit.text, code, strict=False)]
    return _cut(lines, most, "line")


def unexecuted_lines(diff: Diff, most: int) -> list[str]:
    lines = (f"{place(entry)}  {short_reason(entry)}" for entry in diff.unexecuted)
    return _cut(list(lines), most, "place")


def short_reason(entry: Unexecuted) -> str:
    reason = " ".join(entry.reason.split())
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:_LONGEST_REASON]}..."


def place(entry: Culprit | Unexecuted) -> str:
    spans = [str(a) if a == b else f"{a}-{b}" for a, b in runs_of(entry.lines)]
    shown = ",".join(spans[:_MOST_NAMES]) + ",..." * (len(spans) > _MOST_NAMES)
    return f"{entry.file}:{shown}" if spans else entry.file


def runs_of(lines: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive lines."""
    grouped = groupby(enumerate(sorted(lines)), lambda entry: entry[1] - entry[0])
    return [(run[0][1], run[-1][1]) for _, entries in grouped for run in [list(entries)]]


def diff_fields(diff: Diff) -> dict[str, Any]:
    return {
        "verdict": diff.verdict,
        "base": diff.base,
        "head": diff.head,
        "device": diff.device,
        "changed_lines": diff.changed_lines,
        "executed_lines": diff.executed_lines,
        "jobs": [
            {
                "name": job.name,
                "outcome": job.outcome,
                "intended": diff.counts(job) and not diff.fails(job),
                "summary": one_line(job.comparison),
                "made_of": job.made_of,
                "note": job.note,
                "comparison": job.comparison,
            }
            for job in diff.jobs
        ],
        "unaffected": diff.unaffected,
        "spared": diff.spared,
        "skipped": diff.skipped,
        "culprits": diff.culprits,
        "causes": [
            {
                "job": cause.job,
                "submodule": cause.origin.module if cause.origin else None,
                "pass": cause.origin.during if cause.origin else None,
                "first_tensor": cause.comparison.first_tensor,
                "doubt": cause.doubt,
            }
            for cause in diff.causes
        ],
        "unexecuted": diff.unexecuted,
        "intended": [{"reason": intent.reason, "jobs": intent.jobs} for intent in diff.intents],
        "notes": diff.notes,
    }


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def _cut(entries: list[str], most: int, what: str) -> list[str]:
    if len(entries) <= most + 1:
        return entries
    return [*entries[:most], f"... and {_counted(len(entries) - most, f'more {what}')}"]


def _counted(count: int, what: str) -> str:
    return f"{count} {what}{'s' * (count != 1)}"


def _indented(lines: Iterable[str]) -> str:
    return "\n".join(f"  {line}" for line in lines)
