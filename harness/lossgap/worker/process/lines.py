"""Which lines of the target this process executes, where its task asks for them.

The warm parent starts before it imports Megatron, so each fork has the lines of the imports too.
"""

import functools
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from lossgap.launch.protocol import LINES_VARIABLE

if TYPE_CHECKING:
    from coverage import Coverage

_imported: dict[str, list[int]] = {}


@functools.cache
def start() -> "Coverage | None":
    if not os.environ.get(LINES_VARIABLE):
        return None
    from coverage import Coverage

    tracer = Coverage(data_file=None, config_file=False, include=["*/megatron/*"])
    if sys.version_info >= (3, 12):
        # The only core that sees autograd's threads, which run the backward pass on a GPU.
        tracer.set_option("run:core", "sysmon")
    tracer.set_option("run:disable_warnings", ["no-data-collected"])
    tracer.start()
    return tracer


def settle() -> None:
    """In the warm parent, so that no rank has to read the lines of the imports again."""
    if tracer := start():
        _imported.update(_taken(tracer))


def executed(
    sources: Iterable[str], files: Iterable[str], *, imports: bool
) -> dict[str, list[int]]:
    """By path from the target's root. A file that was only read is there, without lines."""
    if not os.environ.get(LINES_VARIABLE) or "megatron.core" not in sys.modules:
        return {}
    tracer, core = start(), importlib.util.find_spec("megatron.core")
    assert tracer
    assert core
    tracer.stop()
    root, own = str(Path(str(core.origin)).parents[2]), _taken(tracer)
    shared, real = _imported if imports else {}, os.path.realpath(f"{root}/megatron")
    paths = {source: real + source.removeprefix("megatron") for source in sources}
    read = (file for file in files if file.startswith(f"{root}/megatron/"))
    return {file.removeprefix(f"{root}/"): [] for file in read} | {
        source: shared.get(path, []) + own.get(path, []) for source, path in paths.items()
    }


def _taken(tracer: "Coverage") -> dict[str, list[int]]:
    data = tracer.get_data()
    lines = {path: data.lines(path) or [] for path in data.measured_files()}
    data.erase()
    return lines
