"""A rank that trains one job after another, and keeps its CUDA context and its process groups."""

import gc
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from lossgap.patching import Around, applying, exists
from lossgap.worker.process.context import Context
from lossgap.worker.process.restoring import GlobalState

_C10D = "torch.distributed.distributed_c10d"
_AUTOTUNER = "triton.runtime.autotuner:Autotuner"
# With less of a GPU's memory free, ranks end with their job.
_FREE_SHARE = 0.25


class ReusedRank:
    """Made once the target is imported. To each job, torch.distributed seems not yet started."""

    def __init__(self, first: Context) -> None:
        # A task's folder goes with the task, and later jobs make more groups.
        self._store = torch.distributed.FileStore(
            f"{first.shared}.{first.folder.name}", first.ranks
        )
        self._started = False
        self._groups: dict[tuple[str, int], Any] = {}
        self._asked: Counter[str] = Counter()
        self._patches = ExitStack()
        advice = [
            Around(f"{_C10D}:init_process_group", self._start),
            Around(f"{_C10D}:new_group", self._group),
            Around(f"{_C10D}:destroy_process_group", lambda _: None),
        ]
        if first.device == "cuda":
            advice += _untuned_kernels()
        self._patches.enter_context(applying(advice))
        self._is_initialized = torch.distributed.is_initialized
        torch.distributed.is_initialized = lambda: self._started
        self._state = GlobalState()

    def reset(self) -> bool:
        """Whether it can take another job."""
        self._started = False
        self._asked.clear()
        self._state.restore()
        gc.collect()
        if not torch.cuda.is_initialized():
            return True
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.default_stream())
        free, total = torch.cuda.mem_get_info()
        return bool(free > _FREE_SHARE * total)

    def _start(self, start: Callable[..., None]) -> None:
        if not self._is_initialized():
            start(store=self._store)
        self._started = True

    def _group(
        self, make: Callable[[], Any], ranks: Any, backend: Any, group_desc: str | None = None
    ) -> Any:
        # Two groups of one job stay two, even with the same ranks: each orders its own collectives.
        kind = repr((ranks and sorted(ranks), backend, group_desc))
        self._asked[kind] += 1
        if (key := (kind, self._asked[kind])) not in self._groups:
            self._groups[key] = make()
        return self._groups[key]


def _untuned_kernels() -> list[Around]:
    """Triton would compile and time each configuration, for longer than many jobs take."""
    advice: dict[str, Callable[..., Any]] = {
        f"{_AUTOTUNER}.prune_configs": lambda prune: [*prune()][:1],
        f"{_AUTOTUNER}._bench": lambda _: [0.0, 0.0, 0.0],
    }
    return [Around(*each) for each in advice.items()] if all(map(exists, advice)) else []
