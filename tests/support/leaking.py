"""Run on a rank: see what an earlier task left behind, and leave as much as possible."""

import collections
import functools
import os
import threading

import torch
from lossgap.worker.mcore.groups import start_model_parallel
from megatron.core import parallel_state
from megatron.core.transformer.mlp import MLP
from megatron.training import global_vars


class _Counter:
    calls = 0

    def count(self):
        self.calls += 1
        return self.calls


_NESTED = {"list": []}
_COUNT, _COUNT_TOO = _Counter().count, functools.partial(_Counter.count, _Counter())
_LOCAL, _ORDERED = threading.local(), collections.OrderedDict()


def look_and_litter():
    seen = {
        "variable": "LITTER" in os.environ,
        "patch": MLP.forward is None,
        "arguments": global_vars._GLOBAL_ARGS is not None,
        "groups": parallel_state.model_parallel_is_initialized(),
        "distributed": torch.distributed.is_initialized(),
        "dtype": torch.get_default_dtype() is torch.float64,
        "seed": torch.initial_seed() == 99,
        "folder": os.getcwd() == "/",
    }
    if not seen["distributed"]:
        start_model_parallel()
    os.environ["LITTER"] = "1"
    MLP.forward = None
    global_vars._GLOBAL_ARGS = object()
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(99)
    os.chdir("/")
    return seen


def litter_then_look():
    look_and_litter()
    return look_and_litter()


def whereabouts():
    return {"parent": os.getppid(), "process": os.getpid()}


def litter_deeply():
    """State that is not a module's own variable, and a module that is imported late."""
    from megatron.core.transformer.moe.moe_utils import MoEAuxLossAutoScaler as scaler

    seen = {
        "class variable": scaler.main_loss_backward_scale is not None,
        "nested list": bool(_NESTED["list"]),
        "default": bool(_remember()),
        "bound method": _COUNT() > 1,
        "partial": _COUNT_TOO() > 1,
        "thread's variable": hasattr(_LOCAL, "litter"),
        "attribute of a dictionary": hasattr(_ORDERED, "litter"),
        "cache": _cached.cache_info().currsize > 0,
    }
    scaler.main_loss_backward_scale = 2
    _NESTED["list"].append(1)
    _remember(1)
    _LOCAL.litter = _ORDERED.litter = True
    _cached()
    import leaking_late

    seen["late module"] = leaking_late.CALLS > 0
    leaking_late.CALLS += 1
    return seen


def _remember(*values, kept=[]):  # noqa: B006
    kept += values
    return kept


@functools.cache
def _cached(): ...


def crash():
    raise ArithmeticError


def variables():
    names = ("CUDA_DEVICE_MAX_CONNECTIONS", "NVTE_APPLY_QK_LAYER_SCALING")
    return [*map(os.environ.get, names), os.getpid()]
