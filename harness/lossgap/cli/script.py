"""`lossgap script`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from lossgap.cli.common import Target, sessions
from lossgap.errors import CannotRun, ExitCode


def script(
    names: Annotated[list[str], typer.Argument(help="Scenarios' names, files or folders.")],
    out: Annotated[Path, typer.Option(help="The folder for the scripts.")] = Path("out/scripts"),
    cpu: Annotated[bool, typer.Option(help="Include what runs Megatron on a CPU.")] = True,
    target: Target = None,
) -> None:
    """Write a script that runs a scenario with only torch and Megatron, for an upstream issue."""
    from lossgap.files import write_atomically
    from lossgap.scenarios.loading import find_scenarios
    from lossgap.scenarios.scripts import script_for

    codes = [ExitCode.HOLDS]
    for scenario in find_scenarios(names):
        with ExitStack() as stack:
            try:
                text = script_for(
                    scenario, lambda: stack.enter_context(sessions([target], "cpu"))[0], cpu=cpu
                )
            except CannotRun as error:
                print(f"{scenario.name}: no script: {error}")
                codes.append(error.exit_code)
                continue
        write_atomically(path := out / f"{scenario.name}.py", text)
        print(path)
    raise typer.Exit(max(codes))
