"""`lossgap hunt`."""

import re
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from lossgap.cli.common import Device, Json, Target, print_json
from lossgap.errors import BadInput, ExitCode

_SECONDS = {"s": 1, "m": 60, "h": 3600}


def hunt(
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="When to stop, such as 90s, 10m or 8h.")
    ] = "10m",
    cases: Annotated[
        int | None, typer.Option(min=1, help="Stop after this many cases, earlier runs' included.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides which cases are drawn.")] = 1,
    ranks: Annotated[int, typer.Option(min=1, help="The most ranks that a case may have.")] = 4,
    factors: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Your own model, factors and exclusions. Repeatable."),
    ] = None,
    target: Target = None,
    device: Device = None,
    out: Annotated[Path, typer.Option(help="The folder for the findings.")] = Path("out"),
    as_json: Json = False,
) -> None:
    """Search for configurations that should train alike and do not. Run it again to go on."""
    from lossgap.files import output_folder
    from lossgap.hunt.factors import load_factors
    from lossgap.hunt.hunting import Hunt
    from lossgap.launch.machine import choose_device
    from lossgap.launch.session import Session
    from lossgap.launch.store import Store
    from lossgap.report import hunt_files, hunt_text
    from lossgap.targets.resolving import resolve_target

    seconds, chosen = _seconds(budget), load_factors(factors or ())
    with Session(
        resolve_target(target), choose_device(device), store=Store(crashes=True)
    ) as session:
        folder = output_folder(out / "hunt" / f"{session.target.identity}-{session.device}-{seed}")
        print(f"Hunting in {session.target.label} on {session.device}.", file=sys.stderr)
        search = Hunt(session, chosen, seed=seed, seconds=seconds, most_ranks=ranks, folder=folder)
        began = time.monotonic()
        try:
            for event in search.run(cases):
                clock = timedelta(seconds=round(time.monotonic() - began))
                print(f"{clock} {hunt_text.event_line(search, event)}", file=sys.stderr)
                if event.finding:
                    hunt_files.write_finding(search, event.finding, folder)
        finally:
            hunt_files.write_summary(search, folder)
    if as_json:
        print_json(**hunt_files.as_json(search, folder))
    else:
        print(f"\n{hunt_text.hunt_text(search, folder)}")
    if search.findings:
        raise typer.Exit(ExitCode.FINDING)
    if search.errors:
        raise typer.Exit(ExitCode.HARNESS_ERROR)
    if search.unfinished or not search.covered:
        raise typer.Exit(ExitCode.INCONCLUSIVE)


def _seconds(budget: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smh])", budget.strip().lower())
    if not match:
        raise BadInput(f"--budget: expected a time such as 90s, 10m or 8h, not '{budget}'")
    return float(match[1]) * _SECONDS[match[2]]
