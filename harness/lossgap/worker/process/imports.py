"""Importing the target."""

import functools
import importlib
import os
import sys
import typing
import warnings
from typing import Any
from unittest import mock

import typing_extensions

from lossgap.jobs.schema import FLA_VARIABLE
from lossgap.worker.cpu import no_triton
from lossgap.worker.process import lines, sources


def import_target(device: str, module: str = "megatron.training.training") -> None:
    sources.run_current_sources()
    sources.hide_other_megatrons()
    if sys.version_info < (3, 12):
        _backport()
    if device == "cpu":
        # Megatron would otherwise pick Transformer Engine's optimizer and norms, which need CUDA.
        for gpu_only in ("transformer_engine", "apex"):
            sys.modules[gpu_only] = None  # type: ignore[assignment]
        no_triton.stand_in_if_missing()
    if not os.environ.get(FLA_VARIABLE):
        sys.modules.setdefault("fla", None)  # type: ignore[arg-type]
    if module.startswith("megatron"):
        lines.start()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(module)


@functools.cache
def _backport() -> None:
    """The only two things in Megatron's training code that need Python 3.12."""
    usual = warnings.warn

    def warn(
        message: Any,
        category: Any = None,
        stacklevel: int = 1,
        source: Any = None,
        *,
        skip_file_prefixes: tuple[str, ...] = (),
    ) -> None:
        usual(message, category, max(stacklevel, 1) + 1, source)

    vars(typing).setdefault("override", typing_extensions.override)
    mock.patch.object(warnings, "warn", warn).start()
