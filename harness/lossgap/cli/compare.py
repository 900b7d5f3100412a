"""`lossgap compare`."""

from pathlib import Path
from typing import Annotated

import typer

from lossgap.cli.common import Exact, Json, print_json


def compare(
    a: Annotated[Path, typer.Argument(help="The reference.")],
    b: Annotated[Path, typer.Argument(help="The run to judge.")],
    exact: Exact = False,
    as_json: Json = False,
) -> None:
    """Name the first step and tensor at which two runs differ."""
    from lossgap import api
    from lossgap.report.terminal import comparison_text
    from lossgap.traces.storage import plain

    comparison = api.compare(a, b, exact=exact)
    if as_json:
        print_json(**plain(comparison))
    else:
        print(comparison_text(comparison))
    raise typer.Exit(comparison.verdict.exit_code)
