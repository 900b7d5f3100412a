"""The part of the speed benchmark that runs on a rank."""

import resource
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from lossgap.fixes.around import Around
from lossgap.worker import context
from lossgap.worker.training import train_request


def timed_training(request: dict[str, Any]) -> dict[str, Any]:
    """The time from each step's start to the next one's, which includes all of the recorder's."""
    on_gpu = context.current().device == "cuda"
    starts = []

    def clock(step: Callable[[], Any]) -> Any:
        torch.cuda.synchronize()
        starts.append(time.perf_counter())
        return step()

    with Around("megatron.training.training:train_step", clock).applied():
        train_request(request)
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "steps": [end - start for start, end in pairwise(starts)],
        "peak": torch.cuda.max_memory_allocated() if on_gpu else resident,
    }
