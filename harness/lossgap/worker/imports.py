"""Importing the target."""

import ctypes
import importlib
import sys
import typing
import warnings

import typing_extensions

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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in _PRELOADED:
            importlib.import_module(module)


def cuda_started() -> bool:
    """Whether the driver was initialised in this process, after which forks cannot use it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    status: int = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return status != _CUDA_ERROR_NOT_INITIALIZED
