"""Advice that adds to the trace what Megatron computes only for its log."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from lossgap.patching import Around, lookup
from lossgap.traces.shards import RankStep, append_note, notes_file
from lossgap.worker.process import context


class _Totals(dict[str, Any]):
    """Megatron's running totals. It resets each as it prints it, so keep the value before."""

    def __init__(self) -> None:
        super().__init__()
        self.printed: dict[str, float] = {}

    def __getitem__(self, name: str) -> Any:
        total = super().__getitem__(name)
        if name.endswith("loss"):
            self.printed[name] = float(total)
        return total


def _note(log: Callable[..., Any], iteration: int, params_norm: Any) -> Any:
    # Each step on its own: Megatron carries the first one's totals into the second's line.
    totals = _Totals()
    result = log(total_loss_dict=totals)
    metrics = {f"logged {name}": value for name, value in totals.printed.items()}
    if params_norm is not None:
        metrics["logged params norm"] = float(params_norm)
    _write(iteration, metrics)
    return result


class _Means:
    """The losses of each two steps, whether Megatron prints after each or sums them itself."""

    def __init__(self) -> None:
        self._totals = _Totals()
        self._means: defaultdict[str, float] = defaultdict(float)

    def note(self, log: Callable[..., Any], iteration: int) -> Any:
        result = log(total_loss_dict=self._totals)
        if iteration % lookup("megatron.training:get_args")().log_interval == 0:
            for name, total in self._totals.printed.items():
                self._means[f"logged {name}"] += total / 2
            self._totals = _Totals()
        if iteration % 2 == 0:
            _write(iteration, dict(self._means))
            self._means.clear()
        return result


def _write(iteration: int, metrics: dict[str, float]) -> None:
    me = context.current()
    # The rank whose line the user reads.
    if me.rank == me.ranks - 1:
        append_note(notes_file(me.folder, me.rank), RankStep(iteration, metrics=metrics))


_LOG = "megatron.training.training:training_log"
LOGGED_METRICS = Around(_LOG, _note)
LOGGED_MEANS = Around(_LOG, _Means().note)
# The earlier name. A job's hash covers the spelling, so jobs with a golden keep it.
FIGURES = LOGGED_METRICS
