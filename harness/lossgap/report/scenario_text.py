"""A scenario's result as plain text."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lossgap.files import builtin_folder
from lossgap.report.tables import table_text
from lossgap.report.terminal import (
    UNTESTED_ON_A_CPU,
    Row,
    counts_text,
    evidence,
    headline,
    one_line,
    rows_text,
    scope_rows,
)
from lossgap.report.tracebacks import shortened
from lossgap.scenarios.results import Proof, ScenarioResult
from lossgap.traces.schema import Trace
from lossgap.verdicts.model import Comparison

_CURVE_ROWS = 12
_BAR_WIDTH = 20
_PROOFS: dict[Proof, str] = {
    "proved": "the symptom shows, and goes away with the fix",
    "unproved": "the symptom shows, and no fix took it away",
    "not-shown": "the job agrees with its reference",
    "undecided": "the job fails, but not with the finding's symptom",
    "not-run": "nothing was compared",
}


@dataclass(frozen=True)
class Pairing:
    """A comparison, and the two traces that it was made from."""

    label: str
    comparison: Comparison
    # The reference's name, then the candidate's.
    sides: tuple[str, str]
    reference: Trace
    candidate: Trace


def result_text(result: ScenarioResult, traces: Path | None = None) -> str:
    """Passes take a few lines; anything else gives its evidence and what to do next."""
    failure = shown.failure if (shown := decisive(result)) else None
    rows = [
        (label, failure.details if failure and label == "details" else text)
        for label, text in result_rows(result, traces)
    ]
    rows = [(label, shortened(text, traces)) for label, text in rows]
    return f"{title_of(result)}\n{rows_text(rows)}"


def running_text(result: ScenarioResult, traces: Path | None, *, alone: bool) -> str:
    """What `run` prints as a scenario ends. A failure comes before its curves."""
    if not alone:
        return f"\n{result_text(result, traces)}\n" if result.is_red else _brief_text(result)
    text, curves = result_text(result, traces), curves_text(result)
    blocks = [text, curves] if result.is_red else [result.scenario.summary, curves, text]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _brief_text(result: ScenarioResult) -> str:
    """For one among many that is not red: what it rests on, or why it was expected."""
    if result.outcome == "xfailed":
        return f"{title_of(result)}\n{rows_text([('expected', result.reason), *_proof(result)])}"
    named = {
        "reference": result.as_is,
        "golden": result.golden,
        "baseline": result.against_baseline,
    }
    rows = [
        (label, f"{found.verdict}: {counts_text(found)}") for label, found in named.items() if found
    ]
    return f"{title_of(result)}\n{rows_text([*rows, *_proof(result), *_notes(result)])}"


def title_of(result: ScenarioResult) -> str:
    shown = decisive(result)
    finding = result.outcome if shown is None else f"{result.outcome}, {headline(shown)}"
    finding = finding.replace("inconclusive, inconclusive", "inconclusive")
    ranks = f"{result.scenario.ranks} rank{'s' * (result.scenario.ranks > 1)}"
    return f"{result.name}: {finding} on {result.target.label} ({result.device}, {ranks})"


def result_rows(result: ScenarioResult, traces: Path | None = None) -> list[Row]:
    shown = decisive(result)
    rows = [(label, one_line(found)) for label, found in comparisons(result).items()]
    if shown:
        others = {id(result.golden): "golden", id(result.against_baseline): "baseline"}
        rows += evidence(shown, "job", others.get(id(shown), "reference"))
    elif own := result.as_is or result.golden:
        rows += scope_rows(own)
    if result.reason:
        rows.append(("expected" if result.outcome == "xfailed" else "cause", result.reason))
    rows += _proof(result) + _notes(result)
    if result.outcome not in ("passed", "skipped"):
        rows += _next_steps(result, traces)
    return rows


def summary_text(results: Sequence[ScenarioResult], planned: int) -> str:
    """What failed, then one line for each reason to skip, then the counts."""
    blocks = ["\n".join(title_of(result) for result in results if result.is_red)]
    blocks.append(
        "\n".join(f"skipped, {why}: {names}" for why, names in skip_reasons(results).items())
    )
    if len(specs := dict.fromkeys(result.target.spec for result in results)) > 1:
        blocks.append(_matrix_text([r for r in results if r.outcome != "skipped"], list(specs)))
    blocks += [_findings_text(results), *not_tested(results)]
    counts = [f"{n} {outcome}" for outcome, n in Counter(r.outcome for r in results).items()]
    if unfinished := planned - len(results):
        counts.append(f"{unfinished} not finished")
    return "\n\n".join(filter(None, [*blocks, ", ".join(counts)]))


def _findings_text(results: Sequence[ScenarioResult]) -> str:
    rows = [[r.name, r.target.spec, r.device, r.proof] for r in results if r.proof]
    return table_text(["finding", "target", "device", "proof"], rows) if rows[1:] else ""


def not_tested(results: Sequence[ScenarioResult]) -> list[str]:
    """What a reader could take the passes to cover, and they do not."""
    on_a_cpu = any(r.device == "cpu" and r.outcome in ("passed", "xfailed") for r in results)
    return [UNTESTED_ON_A_CPU] * on_a_cpu


def skip_reasons(results: Sequence[ScenarioResult]) -> dict[str, str]:
    names: dict[str, dict[str, None]] = {}
    for result in (each for each in results if each.outcome == "skipped"):
        names.setdefault(result.reason.partition("\n")[0], {})[result.name] = None
    return {reason: ", ".join(each) for reason, each in names.items()}


def _matrix_text(results: Sequence[ScenarioResult], specs: Sequence[str]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for result in results:
        cell: str = result.outcome
        if result.baseline and (found := result.against_baseline):
            cell += f", {found.verdict} against {result.baseline.spec}"
            # Where one of the two lacks a fix, it is not the job as it is that was compared.
            if result.baseline_side.endswith("reference"):
                cell += " in the reference"
            elif result.baseline_side == "with-fix":
                cell += " with the fix"
        cells.setdefault(result.name, {})[result.target.spec] = cell
    rows = [[name, *(row.get(spec, "-") for spec in specs)] for name, row in cells.items()]
    return table_text(["scenario", *specs], rows) if rows else ""


def comparisons(result: ScenarioResult) -> dict[str, Comparison]:
    named = {
        "as it is": result.as_is,
        "with fix": result.with_fix,
        "without fix": result.without_fix,
        "golden": result.golden,
        "baseline": result.against_baseline,
    }
    return {label: found for label, found in named.items() if found}


def pairings(result: ScenarioResult) -> list[Pairing]:
    """What to draw: the comparison that failed, or else the arms. Never a pass before a failure."""
    arms = {"without-fix": result.without_fix, "with-fix": result.with_fix}
    # Where both of these ran, the target as it is is one of them.
    if result.is_red or not all(arms.values()):
        arms = {"as-is": result.as_is} | {k: v for k, v in arms.items() if v != result.as_is}
    wanted = [(found, arm, f"{arm}-reference", "reference") for arm, found in arms.items()]
    wanted.append((result.against_baseline, result.baseline_side, "baseline", "baseline"))
    if result.golden and not (result.golden.verdict.holds and result.as_is):
        wanted.append((result.golden, result.golden_side, "golden", "golden"))
    traces = result.traces
    drawable = [
        Pairing(
            label=arm.replace("-", " ") if side == "reference" else f"against the {side}",
            comparison=found,
            sides=(side, "reference" if arm.endswith("reference") else "job"),
            reference=traces[reference],
            candidate=traces[arm],
        )
        for found, arm, reference, side in wanted
        if found and arm in traces and reference in traces
    ]
    if failed := result.failed_comparison:
        return [pairing for pairing in drawable if pairing.comparison == failed][:1]
    return drawable


def curves_text(result: ScenarioResult) -> str:
    """The two losses of the comparison that failed; else those with and without the fix."""
    if not result.failed_comparison and {"with-fix", "without-fix"} <= result.traces.keys():
        names, traces = ("with fix", "without fix"), ("with-fix", "without-fix")
        left, right = (result.traces[name].curve() for name in traces)
    elif shown := next(iter(pairings(result)), None):
        names, left, right = shown.sides, shown.reference.curve(), shown.candidate.curve()
    else:
        return ""
    steps = [step for step in left if step in right]
    if not steps:
        return ""
    steps = steps[:: -(-len(steps) // _CURVE_ROWS)]
    gaps = {step: right[step] - left[step] for step in steps}
    widest = max((abs(gap) for gap in gaps.values() if abs(gap) < float("inf")), default=0) or 1
    lines = ["  step " + "".join(f"{label:>13}" for label in names) + "     loss gap"]
    for step, gap in gaps.items():
        bar = "#" * round(_BAR_WIDTH * abs(gap) / widest) if abs(gap) <= widest else ""
        lines.append(
            f"  {step:>4} {left[step]:>13.6f}{right[step]:>13.6f}{gap:>+13.6f}  {bar}".rstrip()
        )
    if result.golden and result.golden_without_fix and not result.is_red:
        against = [("with fix", result.golden), ("without fix", result.golden_without_fix)]
        lines += ["", "  Against the golden:", rows_text((k, one_line(v)) for k, v in against)]
    return "\n".join(lines)


def rerun_command(result: ScenarioResult) -> str:
    path = result.scenario.path
    # A file or folder of the same name would be taken for a collection's member.
    builtin = path.parent == builtin_folder("scenarios")
    by_name = builtin or (
        path.parent.parent == builtin_folder("scenarios") and not Path(result.name).exists()
    )
    words = ["lossgap", "run", result.name if by_name else str(path)]
    for target in filter(None, (result.baseline, result.target)):
        words += ["--target", target.spec]
    words += ["--device", result.device, *["--exact"] * result.exact]
    names = (*result.scenario.names, result.scenario.fix and result.scenario.fix.name)
    words += [word for name in result.required if name in names for word in ("--require", name)]
    return shlex.join(words)


def decisive(result: ScenarioResult) -> Comparison | None:
    """The comparison that settled an outcome other than a pass."""
    if result.outcome in ("passed", "skipped"):
        return None
    if result.outcome == "xfailed":
        return result.as_is or result.golden
    return result.failed_comparison


def _proof(result: ScenarioResult) -> list[Row]:
    return [("finding", f"{result.proof}: {_PROOFS[result.proof]}")] if result.proof else []


def _notes(result: ScenarioResult) -> list[Row]:
    notes = [note for found in comparisons(result).values() for note in found.notes]
    return [("note", note) for note in dict.fromkeys([*result.notes, *notes])]


def _next_steps(result: ScenarioResult, traces: Path | None) -> list[Row]:
    fix = result.scenario.fix
    rows = [("next", fix.remedy)] if fix and fix.remedy and result.presence == "absent" else []
    rows.append(("rerun", rerun_command(result)))
    return [*rows, ("traces", f"{traces}/")] if traces and result.traces else rows
