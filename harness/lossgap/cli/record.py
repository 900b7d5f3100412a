"""`lossgap record`."""

from pathlib import Path
from typing import Annotated

import typer

from lossgap.cli.common import Device, Json, Target, print_json, sessions
from lossgap.errors import BadInput, ExitCode


def record(
    job_file: Annotated[Path, typer.Argument(metavar="JOB", help="A job, as a YAML file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The trace file to write.")],
    target: Target = None,
    device: Device = None,
    calibrate: Annotated[
        bool,
        typer.Option("--calibrate", help="Also measure the job's noise, with eight more runs."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Train one job and write its trace."""
    from lossgap.files import make_folder
    from lossgap.jobs.loading import load_job
    from lossgap.launch import runs
    from lossgap.traces.storage import save_trace

    run = runs.Run(load_job(job_file), paths=(str(job_file.resolve().parent),))
    if output.is_dir():
        raise BadInput(f"{output} is a folder; name the trace file")
    make_folder(output.parent)
    with sessions([target], device) as (session,):
        trace = runs.train(session, run, job_file.name)
        broken = trace.first_nonfinite()
        if calibrate and not (trace.failure or broken):
            trace.noise = runs.calibrate(session, run)
    if trace.failure and output.exists():
        # A crash must not cost the user a good trace of the same name.
        output = output.with_suffix(".crashed.json")
    save_trace(trace, output)
    if as_json:
        print_json(trace=str(output), steps=len(trace.steps), failure=trace.failure)
    elif trace.failure:
        print(f"{trace.failure.details}\ncrashed after {len(trace.steps)} steps: {trace.failure}")
    else:
        first, *_, last = [*trace.curve().values()] * 2
        print(f"{output}: {len(trace.steps)} steps, loss {first:.6f} to {last:.6f}")
        if broken:
            print(f"{broken[1]} is NaN or infinite at step {broken[0]}")
    raise typer.Exit(ExitCode.FINDING if trace.failure or broken else ExitCode.HOLDS)
