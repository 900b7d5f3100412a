"""A scenario's result as plain text."""

import shlex
from pathlib import Path

from lossgap.files import builtin_folder
from lossgap.report.terminal import Row, evidence, headline, one_line, rows_text, sensitivity_text
from lossgap.scenarios.results import ScenarioResult
from lossgap.verdicts.model import Comparison

_CURVE_ROWS = 12
_BAR_WIDTH = 20


def result_text(result: ScenarioResult, traces: Path | None = None) -> str:
    """Passes take a few lines; anything else gives its evidence and what to do next."""
    shown = _decisive(result)
    finding = result.outcome if shown is None else f"{result.outcome}, {headline(shown)}"
    ranks = f"{result.scenario.ranks} rank{'s' * (result.scenario.ranks > 1)}"
    title = f"{result.name}: {finding} on {result.target.label} ({result.device}, {ranks})"
    return f"{title}\n{rows_text(result_rows(result, traces))}"


def result_rows(result: ScenarioResult, traces: Path | None = None) -> list[Row]:
    shown = _decisive(result)
    rows = [(label, one_line(found)) for label, found in comparisons(result).items()]
    if shown:
        golden = shown is result.golden
        rows += evidence(shown, "job", "golden" if golden else "reference")
    elif (own := result.as_is or result.golden) and own.sensitivity:
        rows.append(("would catch", sensitivity_text(own)))
    if result.reason:
        rows.append(("expected" if result.outcome == "xfailed" else "cause", result.reason))
    rows += [("note", note) for note in result.notes]
    if result.outcome not in ("passed", "skipped"):
        rows += _next_steps(result, traces)
    return rows


def comparisons(result: ScenarioResult) -> dict[str, Comparison]:
    named = {
        "as it is": result.as_is,
        "with fix": result.with_fix,
        "without fix": result.without_fix,
        "golden": result.golden,
    }
    return {label: found for label, found in named.items() if found}


def curves_text(result: ScenarioResult) -> str:
    """The loss with and without the fix (or of the job and its reference), and the golden's say."""
    names = {"with-fix": "with fix", "without-fix": "without fix"}
    if not names.keys() <= result.traces.keys():
        names = {"as-is-reference": "reference", "as-is": "job"}
    if not names.keys() <= result.traces.keys():
        return ""
    left, right = (result.traces[name].curve() for name in names)
    steps = [step for step in left if step in right]
    if not steps:
        return ""
    steps = steps[:: -(-len(steps) // _CURVE_ROWS)]
    gaps = {step: right[step] - left[step] for step in steps}
    widest = max((abs(gap) for gap in gaps.values() if abs(gap) < float("inf")), default=0) or 1
    lines = ["  step " + "".join(f"{label:>13}" for label in names.values()) + "     loss gap"]
    for step, gap in gaps.items():
        bar = "#" * round(_BAR_WIDTH * abs(gap) / widest) if abs(gap) <= widest else ""
        lines.append(
            f"  {step:>4} {left[step]:>13.6f}{right[step]:>13.6f}{gap:>+13.6f}  {bar}".rstrip()
        )
    if result.golden and result.golden_without_fix:
        against = [("with fix", result.golden), ("without fix", result.golden_without_fix)]
        lines += ["", "  Against the golden:", rows_text((k, one_line(v)) for k, v in against)]
    return "\n".join(lines)


def rerun_command(result: ScenarioResult) -> str:
    path = result.scenario.path
    name = result.name if path.parent == builtin_folder("scenarios") else str(path)
    options = ["--target", result.target.spec, "--device", result.device]
    return shlex.join(["lossgap", "run", name, *options])


def _decisive(result: ScenarioResult) -> Comparison | None:
    if result.outcome in ("passed", "skipped"):
        return None
    candidates = [result.as_is, result.with_fix, result.golden]
    # The arm without the fix is meant to diverge, and explains nothing unless it is itself unfit.
    if result.outcome == "error":
        candidates.append(result.without_fix)
    return next((c for c in candidates if c and not c.verdict.holds and not c.advisory), None)


def _next_steps(result: ScenarioResult, traces: Path | None) -> list[Row]:
    fix = result.scenario.fix
    rows = [("next", fix.remedy)] if fix and fix.remedy and result.presence == "absent" else []
    rows.append(("rerun", rerun_command(result)))
    return [*rows, ("traces", f"{traces}/")] if traces and result.traces else rows
