"""What torch cannot ask of CUDA's driver."""

import ctypes
from contextlib import suppress

_LIBRARY = "libcuda.so.1"
_CUDA_ERROR_NOT_INITIALIZED = 3
_CU_CTX_SCHED_BLOCKING_SYNC = 4


def cuda_started() -> bool:
    """Whether the driver was initialised in this process, after which forks cannot use it."""
    try:
        driver = ctypes.CDLL(_LIBRARY)
    except OSError:
        return False
    status: int = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return status != _CUDA_ERROR_NOT_INITIALIZED


def sleep_while_waiting(gpu: int) -> None:
    """By default a rank spins, and takes a core from those that it shares the GPU with."""
    with suppress(OSError):
        driver, device = ctypes.CDLL(_LIBRARY), ctypes.c_int()
        # Where one of these fails, torch reports it in its own words.
        if not (driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), gpu)):
            driver.cuDevicePrimaryCtxSetFlags_v2(device, _CU_CTX_SCHED_BLOCKING_SYNC)
