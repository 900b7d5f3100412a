"""What a hunt leaves behind: a scenario, a script and a report for each finding, and a summary."""

import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from lossgap.errors import LossgapError
from lossgap.files import write_atomically
from lossgap.hunt.factors import load_factors
from lossgap.hunt.findings import Finding, scenario_text
from lossgap.hunt.hunting import Hunt
from lossgap.jobs.changes import flag_changes
from lossgap.jobs.writing import yaml_text
from lossgap.report import hunt_text
from lossgap.report.fences import fenced
from lossgap.report.terminal import one_line, rows_text
from lossgap.scenarios.loading import load_scenario
from lossgap.scenarios.scripts import script_for
from lossgap.version import VERSION

_ON_A_CPU = (
    "Megatron's CUDA calls were redirected to the CPU, and the ranks ran over gloo. Its plain norm "
    "and attention stood in for Transformer Engine's, also under sequence and context parallelism."
)
_WITH_TRANSFORMER_ENGINE = {
    True: "It shows with Transformer Engine's layers.",
    False: "It shows with Megatron's plain layers, and was not tried with Transformer Engine's.",
}


def _uses_transformer_engine(hunt: Hunt, finding: Finding) -> bool:
    plain = finding.jobs[0].flags.get("transformer-impl") == "local"
    return hunt.session.device == "cuda" and not plain


def write_finding(hunt: Hunt, finding: Finding, folder: Path) -> None:
    scenario = hunt_text.scenario_file(finding, folder)
    write_atomically(scenario, scenario_text(finding))
    script = scenario.with_suffix(".py")
    try:
        write_atomically(script, _script_text(hunt, finding, scenario))
        alone = f"`python {script.name}` runs it with only torch and Megatron. {_unseen(finding)}"
    except LossgapError as error:
        script.unlink(missing_ok=True)
        alone = f"There is no script without lossgap: {error}"
    write_atomically(scenario.with_suffix(".md"), issue_text(hunt, finding, alone.strip()))


def _script_text(hunt: Hunt, finding: Finding, file: Path) -> str:
    scenario = load_scenario(file)
    differences = finding.comparison.differences[:1]
    exact = any(each.allowed == 0 and not each.invariant for each in differences)
    return script_for(
        replace(scenario, exact=exact and finding.jobs[0].precision != "fp32"),
        lambda: hunt.session,
        note=f"lossgap saw: {one_line(finding.comparison)}. {_unseen(finding)}",
    )


def _unseen(finding: Finding) -> str:
    broken = [each.invariant for each in finding.comparison.differences[:1] if each.invariant]
    if not broken:
        return ""
    return (
        f"The finding breaks the invariant '{broken[0]}', which the script does not check: "
        "it fails only if a loss or a gradient moves too."
    )


def write_summary(hunt: Hunt, folder: Path) -> None:
    """A list of this run's findings. One that an earlier run wrote stays beside them."""
    links = [f"- [{finding.name}](findings/{finding.name}.md)" for finding in hunt.findings]
    coverage = fenced(rows_text(hunt_text.coverage_rows(hunt)))
    blocks = [f"# {hunt_text.headline(hunt)}", "\n".join(links), coverage]
    if fields := hunt.fields_never_varied():
        blocks += ["## Config fields that no case varied", fenced(textwrap.fill(" ".join(fields)))]
    write_atomically(folder / "known.yaml", _known_text(hunt))
    write_atomically(folder / "summary.md", "\n\n".join(filter(None, blocks)) + "\n")


def _known_text(hunt: Hunt) -> str:
    """A factor file with which a later hunt reports only what is new."""
    builtin = load_factors().known
    known = [msgspec.to_builtins(each) for each in hunt.space.factors.known if each not in builtin]
    known += [
        {
            "with": hunt.space.ordered(case),
            "symptom": finding.symptom,
            "oracle": finding.oracle,
            "reason": finding.summary,
        }
        for finding in hunt.findings
        for case in (finding.case, *finding.duplicates)
        if finding.symptom
    ]
    return yaml_text({"known": known})


def as_json(hunt: Hunt, folder: Path) -> dict[str, Any]:
    names = hunt.space.ordered
    held, blocked, left = hunt.coverage()
    findings = [
        {
            "flags": finding.flags,
            "scenario_file": str(hunt_text.scenario_file(finding, folder)),
            "report_file": str(hunt_text.scenario_file(finding, folder).with_suffix(".md")),
            "script_file": _script_file(finding, folder),
            "proof": "unproved",
            "comparison": finding.comparison,
            "oracle": finding.oracle,
            "levels": names(finding.case),
            "duplicates": [names(case) for case in finding.duplicates],
        }
        for finding in hunt.findings
    ]
    events = sorted(hunt.events, key=lambda event: event.number)
    coverage = {
        "cases": [{"levels": names(e.case), "outcome": e.kind} for e in events],
        "pairs": {"held": held, "blocked": blocked, "untried": left},
        "triples": {"held": hunt.triples_held()},
        "never_varied": hunt.fields_never_varied(),
        "dependences": {reason: each for reason, each in hunt.dependences.items() if each},
        "never_held": hunt.levels_never_held(),
        "not_run": hunt.unusable,
        "refused": [
            {"levels": names(c), "message": text} for c, text in hunt.explainer.refused.items()
        ],
        "dismissed": [names(case) for case in hunt.explainer.dismissed],
        "errors": [{"levels": names(c), "message": text} for c, text in hunt.errors.items()],
        "unfinished": names(hunt.unfinished) if hunt.unfinished else None,
    }
    where = {"target": hunt.session.target.spec, "device": hunt.session.device, "seed": hunt.seed}
    known = [{"levels": names(case), "reason": each.reason} for each, case in hunt.known]
    return {**where, "findings": findings, "known": known, "coverage": coverage}


def _script_file(finding: Finding, folder: Path) -> str | None:
    script = hunt_text.scenario_file(finding, folder).with_suffix(".py")
    return str(script) if script.exists() else None


def issue_text(hunt: Hunt, finding: Finding, script: str = "") -> str:
    job, reference = finding.jobs
    session, platform = hunt.session, hunt.session.platform()
    verb = "crashes" if finding.comparison.failure else "changes the result"
    changes = hunt_text.flags_text(flag_changes(reference, job))
    restart = "save, then load" if job.resume else ""
    expected = (
        "Two runs from the same weights and data should agree up to rounding. The job has "
        f"{job.ranks} rank(s) and its reference {reference.ranks}; the job's other changes are:\n\n"
        + fenced("\n".join(filter(None, [changes, restart])) or "none")
        if job != reference
        else "Megatron accepts these flags, so it should train with them."
    )
    if finding.oracle == "transformers":
        expected = "Megatron should compute what transformers does, on the same weights and tokens."
    kept = [f"- {reason}" for reason in hunt.space.reasons_to_keep(finding.case)]
    engine = platform.transformer_engine or "none"
    blocks = [
        f"# {hunt_text.case_text(hunt, finding.case)} {verb}",
        f"## Expected\n\n{expected}",
        "\n".join(["The reference keeps what may matter:", *kept]) if kept else "",
        "## Observed",
        fenced(rows_text(hunt_text.finding_rows(hunt, finding))),
        "Distances are relative. It repeated in new processes, and went away when any one of the "
        "options in the title was dropped.",
        "The finding is unproved: no fix has yet made the job agree with its reference.",
        _WITH_TRANSFORMER_ENGINE[_uses_transformer_engine(hunt, finding)],
        "## To reproduce",
        script,
        f"With lossgap, save this as `{finding.name}.yaml`:",
        fenced(scenario_text(finding).rstrip(), "yaml"),
        fenced(hunt_text.rerun_command(hunt, Path(f"{finding.name}.yaml")), "sh"),
        f"The job's flags, for {job.steps} steps with seed {job.seed}:",
        fenced(hunt_text.flags_text({k: v for k, v in job.flags.items() if v is not False})),
        "## Environment",
        f"{session.target.label}, torch {platform.torch}, Transformer Engine {engine}, "
        f"lossgap {VERSION}, {session.hardware()}.",
        _ON_A_CPU if session.device == "cpu" else "",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
