"""`lossgap diff`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lossgap.cli.common import Copies, Device, Fresh, Json, print_json
from lossgap.cli.reports import Markdown, Reports
from lossgap.files import output_folder, read_text, write_atomically

if TYPE_CHECKING:
    from lossgap.diffing.results import Diff

_TARGETS = (
    "Two targets, then the only scenarios or job files to train. With one target, BASE is where it "
    "left its upstream branch; with none, HEAD is the current folder."
)


def diff(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[BASE] HEAD [SCENARIO or JOB...]", help=_TARGETS, show_default=False
        ),
    ] = None,
    also: Annotated[
        list[str] | None,
        typer.Option(metavar="JOB", help="A file or folder to train beside the built-in jobs."),
    ] = None,
    every_job: Annotated[
        bool, typer.Option("--all", help="Also the built-in jobs whose flags all occur in others.")
    ] = False,
    factors: Annotated[
        list[Path] | None, typer.Option(help="A factor file of the hunt's, for the mixed jobs.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Fail on rounding too.")] = False,
    intended: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REASON", help="Show a change without failing. '[JOB, ...] REASON' limits it."
        ),
    ] = None,
    intended_in: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A description with lines 'Intended-Change: REASON'."),
    ] = None,
    tries: Annotated[
        int, typer.Option(min=0, help="The most jobs to make for lines that no other reaches.")
    ] = 12,
    copies: Copies = 40,
    device: Device = None,
    fresh: Fresh = False,
    out: Annotated[
        Path | None, typer.Option(help="A folder for each changed job's file and its two traces.")
    ] = None,
    markdown: Markdown = None,
    junit: Annotated[Path | None, typer.Option(help="Also write JUnit XML.")] = None,
    annotate: Annotated[
        bool, typer.Option("--annotate", help="Print annotations for GitHub Actions.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Say whether HEAD trains as BASE does, and if not, which of its lines are the cause.

    Exit codes: 0 identical or rounding, 1 a change, 3 no job executed a changed line.
    """
    from lossgap.diffing.ends import read_words
    from lossgap.diffing.intent import declared_in, parse_intent
    from lossgap.diffing.running import Request, run_diff
    from lossgap.hunt.factors import load_factors
    from lossgap.launch.machine import choose_device
    from lossgap.launch.session import Session
    from lossgap.launch.store import Store
    from lossgap.report import diff_ci
    from lossgap.report.diff_text import diff_fields, diff_text, headline
    from lossgap.report.progress import TerminalProgress
    from lossgap.scenarios.loading import find_scenarios

    base, head, names = read_words(words or [])
    declared = declared_in(read_text(intended_in)) if intended_in else []
    request = Request(
        scenarios=find_scenarios(names) if names else (),
        also=find_scenarios(also) if also else (),
        every_job=every_job,
        factors=load_factors(factors or ()),
        exact=exact,
        intents=(*map(parse_intent, intended or ()), *declared),
        tries=tries,
        copies=copies,
    )
    inputs = [scenario.path for scenario in (*request.scenarios, *request.also)]
    Reports(junit, markdown).check([*inputs, *(factors or ()), *filter(None, [intended_in])])
    if out:
        output_folder(out)
    chosen, store = choose_device(device), Store(fresh=fresh, crashes=True)

    so_far: list[Diff] = []
    stopped: BaseException | None = None

    def judged(found: "Diff") -> None:
        so_far.append(found)
        if any(map(found.counts, found.jobs)):
            progress.print(f"{headline(found)}. Looking for the cause.", sys.stderr)

    with (
        TerminalProgress() as progress,
        Session(base, chosen, store=store, progress=progress) as before,
        before.on(head) as after,
    ):
        try:
            found = run_diff(before, after, request, judged)
        except (KeyboardInterrupt, SystemExit) as signalled:
            if not so_far:
                raise
            found, stopped = so_far[0], signalled
            found.notes.append("stopped during the search for the cause")
    if as_json:
        print_json(**diff_fields(found))
    else:
        print(diff_text(found))
    for line in diff_ci.annotations(found) if annotate else ():
        print(line, file=sys.stderr if as_json else sys.stdout)
    if markdown:
        write_atomically(markdown, diff_ci.markdown_text(found))
    if junit:
        write_atomically(junit, diff_ci.junit_text(found))
    if out:
        _save(found, out)
    raise stopped or typer.Exit(found.exit_code)


def _save(found: "Diff", out: Path) -> None:
    from lossgap.jobs.writing import job_text
    from lossgap.traces.storage import save_trace

    explained = {cause.job for cause in found.causes}
    for job in (job for job in found.jobs if found.counts(job) or job.name in explained):
        name = re.sub(r"[^\w.+-]", "-", job.name)
        write_atomically(out / name / f"{name}.yaml", job_text(job.job))
        for side, trace in (("base", job.base), ("head", job.head)):
            if trace:
                save_trace(trace, out / name / f"{side}.json")
