"""A hunt in words: a line for each case, the findings, and what was covered."""

import shlex
from collections import Counter
from pathlib import Path

from lossgap.hunt.explaining import Event
from lossgap.hunt.findings import Finding
from lossgap.hunt.hunting import Hunt
from lossgap.hunt.space import Case
from lossgap.jobs.schema import Flags
from lossgap.report.terminal import Row, evidence, one_line, rows_text, untested_rows


def case_text(hunt: Hunt, case: Case) -> str:
    return " + ".join(hunt.space.ordered(case)) or "the plain job"


def event_line(hunt: Hunt, event: Event) -> str:
    start = f"case {event.number}: "
    if event.kind == "held":
        return f"{start}holds ({case_text(hunt, event.case)})"
    if event.shrinking:
        return f"{start}{event.kind}, and is being shrunk ({case_text(hunt, event.case)})"
    cause = case_text(hunt, event.cause if event.causes else event.case)
    if event.kind == "refused":
        return f"{start}Megatron refuses {cause}"
    if event.finding is None:
        return f"{start}{cause} {event.kind}, but a rerun or the noise does not bear it out"
    if event.finding.found_in != event.number:
        return f"{start}{cause} repeats {event.finding.name}"
    return f"{start}FOUND {cause}: {one_line(event.finding.comparison)}"


def hunt_text(hunt: Hunt, folder: Path) -> str:
    blocks = [
        f"{finding.name}: {finding.summary}\n"
        + rows_text(
            [
                *(row for row in finding_rows(hunt, finding) if row[0] != "details"),
                ("proof", "unproved: no fix has been tried"),
                ("report", str(folder / "findings" / f"{finding.name}.md")),
                ("rerun", rerun_command(hunt, scenario_file(finding, folder))),
            ]
        )
        for finding in hunt.findings
    ]
    return "\n\n".join([*blocks, f"{headline(hunt)}\n{rows_text(coverage_rows(hunt))}"])


def headline(hunt: Hunt) -> str:
    count = len(hunt.findings)
    found = f"{count or 'No'} {'new ' * bool(hunt.known)}finding{'' if count == 1 else 's'}"
    if hunt.errors:
        found += f", {len(hunt.errors)} not judged for an error" + "," * (not hunt.failing)
    if hunt.failing:
        found += f", and {len(hunt.failing)} failing but not yet shrunk,"
    return f"{found} in {hunt.session.target.label} on {hunt.session.device}, seed {hunt.seed}"


def scenario_file(finding: Finding, folder: Path) -> Path:
    return folder / "findings" / f"{finding.name}.yaml"


def rerun_command(hunt: Hunt, scenario: Path) -> str:
    where = ["--target", hunt.session.target.spec, "--device", hunt.session.device]
    return shlex.join(["lossgap", "run", str(scenario), *where])


def flags_text(flags: Flags) -> str:
    words = []
    for name, value in flags.items():
        values = value if isinstance(value, list) else [] if value is True else [value]
        if value is None or value is False:
            words.append(f"(no --{name})")
        else:
            words.append(shlex.join([f"--{name}", *map(str, values)]))
    return " ".join(words)


def finding_rows(hunt: Hunt, finding: Finding) -> list[Row]:
    job, reference = finding.jobs
    comparison = finding.comparison
    against = f"a reference on {reference.ranks}" if finding.oracle == "layout" else finding.oracle
    step = f" at step {comparison.first_step}" if comparison.first_step else ""
    rows = [
        ("flags", flags_text(finding.flags)),
        ("ranks", f"{job.ranks}, against {against}"),
        ("verdict", f"{comparison.verdict}{step}"),
        *(row for row in evidence(comparison, "job", "reference") if row[0] != "would catch"),
        ("raised at", finding.place),
        ("also with", "\n".join(case_text(hunt, case) for case in finding.duplicates)),
    ]
    return [row for row in rows if row[1]]


def coverage_rows(hunt: Hunt) -> list[Row]:
    kinds = Counter(event.kind for event in hunt.events)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    held, blocked, left = hunt.coverage()
    by_reason: dict[str, list[str]] = {}
    for level, reason in hunt.unusable.items():
        by_reason.setdefault(reason, []).append(level)
    refusals = (
        f"{case_text(hunt, case)}: {' '.join(message.split())[:160]}"
        for case, message in hunt.explainer.refused.items()
    )
    agreed = len(hunt.trials.held_by_transformers)
    fields = hunt.fields_never_varied()
    dependences = (
        f"{' + '.join(each.levels)}: {each.variation} moves the loss by {each.loss:.0e} and a "
        f"gradient by {each.gradient:.0e}, as {reason}"
        for reason, each in hunt.dependences.items()
        if each
    )
    rows = [
        ("cases", f"{len(hunt.events)}: {counts}" if counts else "none"),
        ("pairs", f"{held} held, {blocked} behind a finding or a refusal, {left} not yet tried"),
        ("triples", f"{hunt.triples_held()} held" * (not left)),
        ("transformers", hunt.trials.without_transformers or f"{agreed} models agree with it"),
        ("untested", ", ".join(hunt.levels_never_held())),
        (
            "never varied",
            f"{len(fields)} of {len(hunt.trials.config_values)} config fields" * bool(fields),
        ),
        ("known", "\n".join(dict.fromkeys(known.reason for known, _ in hunt.known))),
        ("depends", "\n".join(dependences)),
        ("not run", "\n".join(f"{', '.join(names)}: {why}" for why, names in by_reason.items())),
        ("refused", "\n".join(refusals)),
        ("dismissed", "\n".join(case_text(hunt, case) for case in hunt.explainer.dismissed)),
        ("errors", "\n".join(f"{case_text(hunt, c)}: {why}" for c, why in hunt.errors.items())),
        ("unfinished", "\n".join(f"{case_text(hunt, c)} fails" for c in hunt.failing.values())),
        *untested_rows(hunt.session.device),
        ("next", "Run the same command again to go on."),
    ]
    return [row for row in rows if row[1]]
