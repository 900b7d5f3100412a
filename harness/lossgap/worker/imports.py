"""Importing the target."""

import importlib
import sys
import typing
import warnings

import typing_extensions


def import_target(device: str, module: str = "megatron.training.training") -> None:
    # The only thing in Megatron's training code that needs Python 3.12.
    vars(typing).setdefault("override", typing_extensions.override)
    if device == "cpu":
        # Megatron would otherwise pick Transformer Engine's optimizer and norms, which need CUDA.
        for gpu_only in ("transformer_engine", "apex"):
            sys.modules[gpu_only] = None  # type: ignore[assignment]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(module)
