"""Importing the target."""

import argparse
import ctypes
import functools
import importlib
import inspect
import sys
import typing
import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from unittest import mock

import typing_extensions

from lossgap.errors import BadInput
from lossgap.fixes.model import all_fixes
from lossgap.launch.machine import gpus

_CUDA_ERROR_NOT_INITIALIZED = 3
# Loaded by every job, some only once it has begun.
_PRELOADED = (
    "megatron.training.training",
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "lossgap.worker.training",
)


def import_target(device: str) -> None:
    # The only thing in Megatron's training code that needs Python 3.12.
    vars(typing).setdefault("override", typing_extensions.override)
    if device == "cpu":
        # Megatron would otherwise pick Transformer Engine's optimizer and norms, which need CUDA.
        for gpu_only in ("transformer_engine", "apex"):
            sys.modules[gpu_only] = None  # type: ignore[assignment]
    with warnings.catch_warnings(), _gpu_described_without_cuda(device):
        warnings.simplefilter("ignore")
        for module in _PRELOADED:
            importlib.import_module(module)


def _gpu_described_without_cuda(device: str) -> AbstractContextManager[object]:
    """From 0.20 Megatron asks for the GPU's name on import; asking CUDA would forbid forking."""
    if device == "cpu" or "megatron.core" in sys.modules or not gpus():
        return nullcontext()
    gpu = gpus()[0]
    return mock.patch.multiple(
        "torch.cuda",
        get_device_name=lambda *_, **__: gpu.name,
        get_device_capability=lambda *_, **__: gpu.capability,
    )


def prepare_for_jobs() -> None:
    """Do once, before forking, the slow work that every rank would repeat."""
    # To write its help texts, Megatron's parser reads the source of some twenty classes.
    inspect.getsource = functools.cache(inspect.getsource)
    arguments = importlib.import_module("megatron.training.arguments")
    if hasattr(arguments, "add_megatron_arguments"):
        arguments.add_megatron_arguments(argparse.ArgumentParser())
    # A user's broken fix is reported by whatever needs it.
    with suppress(BadInput):
        all_fixes()


def cuda_started() -> bool:
    """Whether the driver was initialised in this process, after which forks cannot use it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    status: int = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return status != _CUDA_ERROR_NOT_INITIALIZED
