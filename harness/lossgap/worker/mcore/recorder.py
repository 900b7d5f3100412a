"""Writes down each step of Megatron's training loop, without changing a bit of it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from megatron.core.num_microbatches_calculator import get_current_global_batch_size
from megatron.training import get_args

from lossgap.patching import Around
from lossgap.traces.schema import ALL_KINDS, GRAD_NORM, INITIAL, KINDS, LEARNING_RATE, LOADED, SAVED
from lossgap.traces.shards import RankStep, append_note
from lossgap.worker.invariants.checker import Checker
from lossgap.worker.invariants.initial import check_initialised
from lossgap.worker.invariants.layers import Layers
from lossgap.worker.invariants.tally import Tally
from lossgap.worker.mcore.activations import Activations, can_watch
from lossgap.worker.mcore.fsdp import innermost
from lossgap.worker.mcore.state import ModelState, add_initial
from lossgap.worker.record.fingerprints import Axis, Collector, columns_up_to
from lossgap.worker.record.pieces import Placed

_TRAINING = "megatron.training.training"
_SKIPPED_IN_RESULT, _GRAD_NORM_IN_RESULT = 1, 5
_WEIGHT_SHARDS = ("gtp_weight_remat_size", "expert_gtp_weight_remat_size")
# With these a checkpoint is not meant to bring everything back, or the state is out of reach.
_NO_SNAPSHOT = ("no_save_optim", "no_load_optim", "finetune", "offload_optimizer_states")


class Recorder:
    def __init__(
        self,
        notes: Path,
        records_tensors_at: Callable[[int], bool],
        *,
        checks: bool = True,
        initial: bool = False,
    ) -> None:
        self._notes, self._checks = notes, checks
        self._records_tensors_at = records_tensors_at
        self._collector = Collector()
        self._activations: Activations | None = None
        self._served: dict[int, dict[str, torch.Tensor]] = {}
        self._looking = False
        self._step = 0
        self._samples: int | None = None
        self._declared = False
        self._tally = Tally()
        self._checker: Checker | None = None
        self._layers: Layers | None = None
        self.state: ModelState
        self.kinds = list(ALL_KINDS if initial else KINDS)
        self.graph_replays = 0
        # Checks that have to wait until training is over.
        self.afterwards: list[Callable[[Tally], None]] = []

    @property
    def tally(self) -> Tally | None:
        return self._checker.tally if self._checker and self._checks else None

    def advice(self) -> list[Around]:
        return [
            Around(f"{_TRAINING}:train_step", self._train_step),
            Around(f"{_TRAINING}:evaluate", self._evaluate),
            Around("torch.cuda:CUDAGraph.replay", self._count_replay),
            Around(f"{_TRAINING}:save_checkpoint", self._save),
        ]

    def attach(self, model: list[Any], optimizer: Any) -> None:
        chunks = [innermost(wrapper) for wrapper in model]
        self.state = ModelState(chunks, optimizer)
        if self._records_tensors_at(1):
            self._checker = Checker(self.state, get_args(), self._tally, thorough=self._checks)
        if can_watch(chunks[0].config) and self._checker:
            self._activations = Activations(chunks, self._collector)
            self._layers = Layers(chunks, get_args(), self._checker.tally) if self._checks else None
        else:
            self.kinds = [kind for kind in self.kinds if kind not in ("routing", "activation")]

    def add_initial(self, parameters: list[Placed]) -> None:
        """Megatron's own weights, before lossgap's take their place."""
        if self._records_tensors_at(1) and get_args().perform_initialization:
            if INITIAL in self.kinds:
                add_initial(self._collector, parameters)
            if self._checks:
                check_initialised(parameters, self._tally)

    @contextmanager
    def watching(self, token_numbers: torch.Tensor) -> Iterator[None]:
        with ExitStack() as stack:
            if self._looking and self._activations:
                stack.enter_context(self._activations.watching(token_numbers))
            if self._layers and self._step == get_args().train_iters:
                stack.enter_context(self._layers.watching(token_numbers))
            yield

    def probe_afterwards(self, pretrain: Callable[[], Any]) -> Any:
        result = pretrain()
        if self._checker and self._checks and self._step:
            for check in self.afterwards:
                check(self._checker.tally)
            if any(getattr(get_args(), name, 1) > 1 for name in _WEIGHT_SHARDS):
                why = "under GTP a layer gets the weights that the one before it has gathered"
                self._checker.tally.skip("causality", why)
            elif self._layers and not self.state.sharded:
                self._layers.probe()
            else:
                why = "a layer cannot be called alone under CUDA graphs, FSDP or overlapped experts"
                self._checker.tally.skip("causality", why)
            append_note(self._notes, RankStep(self._step, checks=self._checker.tally.take()))
        return result

    def sample_served(self, index: int, tokens: torch.Tensor, **others: torch.Tensor) -> None:
        if self._looking:
            self._served[index] = {"tokens": tokens, **others}

    def _add_batch(self) -> None:
        served, self._served = dict(sorted(self._served.items())), {}
        for name in next(iter(served.values()), ()):
            device = torch.cuda.current_device()
            values = torch.stack([sample[name] for sample in served.values()]).to(device)
            rows = Axis(torch.tensor(list(served), device=device), "rows")
            length = values.shape[1]
            axes, shape = (rows, columns_up_to(length)), (get_current_global_batch_size(), length)
            # The ranks of one replica read the same samples, which must count once.
            self._collector.add(f"batch/{name}", values, axes, shape=shape, part=str(list(served)))

    def _train_step(
        self,
        train_step: Callable[[], Any],
        optimizer: Any,
        opt_param_scheduler: Any,
        iteration: int | None = None,
    ) -> Any:
        self._step = (get_args().curr_iteration if iteration is None else iteration) + 1
        self._looking = self._records_tensors_at(self._step)
        checker = self._checker
        if checker and checker.scheduled is None:
            checker.scheduled = opt_param_scheduler.num_steps if self._step > 1 else 0
            if self._step > 1:
                self._add_snapshot(LOADED)
        rates = [group["lr"] for group in optimizer.param_groups]
        update, updated = optimizer.step, None

        def look_then_update(*args: Any, **kwargs: Any) -> Any:
            nonlocal updated
            self._before_update()
            updated = update(*args, **kwargs)
            self._after_update()
            return updated

        with mock.patch.object(optimizer, "step", look_then_update):
            result = train_step()
        if checker and checker.scheduled is not None and not result[_SKIPPED_IN_RESULT]:
            checker.scheduled += get_current_global_batch_size()
        if self._looking:
            self._add_batch()
            self.state.add_state(self._collector)
        self._looking = False
        metrics = {name: float(value) for name, value in result[0].items()}
        if result[_GRAD_NORM_IN_RESULT] is not None:
            metrics[GRAD_NORM] = float(result[_GRAD_NORM_IN_RESULT])
        if rates:
            metrics[LEARNING_RATE] = float(max(rates))
        samples = self._samples_so_far()
        self._write(RankStep(self._step, samples, metrics, self._collector.take()), updated)
        return result

    def _before_update(self) -> None:
        # Afterwards the gradients are clipped.
        if self._looking:
            self.state.add_gradients(self._collector)
            if self._checker:
                self.state.add_used_weights(self._collector)
                if self._checks and self.state.counts_zeros:
                    self.state.add_zeros(self._collector)
                self._checker.before_update()

    def _after_update(self) -> None:
        if self._looking and self._checker:
            self._checker.after_update()

    def _save(self, save: Callable[[], Any]) -> Any:
        if self._checker and self._step:
            self._add_snapshot(SAVED)
            append_note(self._notes, RankStep(self._step, shards=self._collector.take()))
        return save()

    def _add_snapshot(self, moment: str) -> None:
        assert self._checker
        if flag := next((f for f in _NO_SNAPSHOT if getattr(get_args(), f, None)), None):
            self._checker.tally.skip("reload", f"the job has --{flag.replace('_', '-')}")
        else:
            self.state.add_snapshot(self._collector, moment)

    def _write(self, note: RankStep, updated: Any = None) -> None:
        """`updated` is what the optimizer's step returned."""
        if self._checker:
            self._checker.end_step(note, updated)
        if note.shards and not self._declared:
            note.required, self._declared = self.state.required(), True
        append_note(self._notes, note)

    def _samples_so_far(self) -> int:
        # The batch may grow as the run goes on.
        before, batch = self._samples, int(get_current_global_batch_size())
        self._samples = self._step * batch if before is None else before + batch
        return self._samples

    def _evaluate(self, evaluate: Callable[[], Any]) -> Any:
        result = evaluate()
        metrics = {f"{name} validation": float(value) for name, value in (result[0] or {}).items()}
        append_note(self._notes, RankStep(self._step, metrics=metrics))
        return result

    def _count_replay(self, replay: Callable[[], None]) -> None:
        self.graph_replays += 1
        replay()
