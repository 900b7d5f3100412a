"""The `lossgap` command. Each one imports what it needs when it runs, so `--help` is instant."""

import io
import signal
import sys
import traceback
from typing import Annotated

import typer

from lossgap.cli import bisect, compare, doctor, golden, hunt, listing, nightly, probe, record, run
from lossgap.cli.diff import diff
from lossgap.cli.importing import import_scenario
from lossgap.cli.script import script
from lossgap.errors import ExitCode, LossgapError
from lossgap.version import VERSION

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("list")(listing.list_scenarios)
app.command("diff")(diff)
app.command("run")(run.run)
app.command("probe")(probe.probe)
app.command("record")(record.record)
app.command("import")(import_scenario)
app.command("compare")(compare.compare)
app.add_typer(golden.app, name="golden")
app.command("bisect")(bisect.bisect)
app.command("hunt")(hunt.hunt)
app.command("script")(script)
app.command("nightly")(nightly.nightly)
app.command("doctor")(doctor.doctor)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"lossgap {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Correctness and convergence tests for Megatron-Core training.

    Exit codes: 0 holds, 1 a finding, 2 bad input, 3 inconclusive, 4 harness error, 125 cannot run.
    """


def main() -> None:
    # Leave as on Ctrl-C, so that temporary files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the locale cannot spell must not cost the verdict.
        sys.stdout.reconfigure(errors="backslashreplace")
    with bisect.codes_for_git(sys.argv):
        _run_app()


def _run_app() -> None:
    try:
        app(prog_name="lossgap")
    except LossgapError as error:
        from lossgap.report.tracebacks import shortened

        print(f"lossgap: {shortened(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except Exception:
        # Python's own exit code, 1, would read as a finding.
        traceback.print_exc()
        sys.exit(ExitCode.HARNESS_ERROR)
