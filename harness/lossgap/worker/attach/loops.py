"""Recording a loop that is not ours: each optimizer step ends a step of the trace.

Under Megatron's own `train_step`, its step numbers and its metrics are used instead.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from megatron.core.models.common.language_module.language_module import LanguageModule
from megatron.core.optimizer import MegatronOptimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from lossgap.errors import BadInput
from lossgap.patching import Around, applying, lookup
from lossgap.recording.notes import Facts, write_facts
from lossgap.traces.schema import GRAD_NORM, LEARNING_RATE
from lossgap.traces.shards import RankStep, append_note, notes_file, read_notes
from lossgap.worker.attach.origin import facts_about, this_rank
from lossgap.worker.attach.passes import Passes, is_training
from lossgap.worker.inputs.weights import nudge_weights
from lossgap.worker.invariants.checker import Checker
from lossgap.worker.mcore.activations import can_watch
from lossgap.worker.mcore.fsdp import is_sharded
from lossgap.worker.mcore.layout import place_tensors
from lossgap.worker.mcore.recorder import Recorder
from lossgap.worker.mcore.state import ModelState

_LOSS_OF_A_MICROBATCH = "megatron.core.pipeline_parallel.schedules:forward_step_calc_loss"

_listening: list["LoopRecorder"] = []
_until_exit = ExitStack()


class LoopRecorder(Recorder):
    def __init__(
        self, folder: Path, tensors_every: int, perturbation: int = 0, invariants: bool = False
    ) -> None:
        def records_tensors_at(step: int) -> bool:
            return tensors_every > 0 and (step % tensors_every == 0 or step in (1, 2))

        # The file's name waits for the rank, which a script learns only after its imports.
        super().__init__(folder, records_tensors_at)
        self._folder, self._perturbation = folder, perturbation
        self._invariants = invariants
        self._chunks: list[Any] = []
        self._passes: list[Passes] = []
        self._optimizer: Any = None
        self._facts: Facts | None = None
        self._rank = 0
        self._search: Any = None
        self._in_train_step = False
        self._updates_entered = 0
        self._scheduled_losses: list[tuple[Any, Any]] = []
        self._given_losses: list[tuple[Any, Any]] = []
        self._looking = records_tensors_at(1)
        _listen()
        _listening.append(self)

    def find_model(self) -> None:
        """Take the model from the forward passes before the first update."""

        def take(module: Any, _inputs: Any) -> None:
            if isinstance(module, LanguageModule) and is_training(module):
                self.add_model(module)

        self._search = torch.nn.modules.module.register_module_forward_pre_hook(take)

    def add_model(self, model: Any) -> None:
        """Chunks, or anything that wraps them. Frozen ones, such as a teacher, are left out."""
        for wrapper in model if isinstance(model, list | tuple) else [model]:
            for chunk in wrapper.modules():
                trained = isinstance(chunk, LanguageModule) and any(
                    parameter.requires_grad for parameter in chunk.parameters()
                )
                if trained and chunk not in self._chunks:
                    self._add_chunk(chunk)

    def take_optimizer(self, optimizer: Any, args: Any = None) -> None:
        if not self._chunks:
            raise BadInput("the model holds no trainable language model of megatron-core")
        if self._search:
            self._search.remove()
        self._optimizer = optimizer
        if self._records_tensors_at(1):
            self.state = ModelState(self._chunks, optimizer)
            if self._invariants:
                self._checker = Checker(self.state, args)
                self._checker.tally.skip("initialised", "only a job's weights are seen as drawn")
                self._checker.tally.skip("causality", "only a job's layers can be probed")
                self._checker.tally.skip("replay", "record twice, and compare with --exact")
        if self._perturbation and isinstance(optimizer, MegatronOptimizer):
            optimizer.reload_model_params()

    def add_loss(self, loss: Any) -> None:
        self._given_losses.append((torch.as_tensor(loss).detach().double().mean(), 1))

    def close(self) -> None:
        if self in _listening:
            _listening.remove(self)
            self._looking = False
            if self._facts and self.graph_replays:
                self._facts.provenance.graph_replays = self.graph_replays
                write_facts(self._folder, self._rank, self._facts)

    def _add_chunk(self, chunk: Any) -> None:
        if not self._facts:
            self._rank, self._facts = this_rank(), facts_about(chunk, self._perturbation)
            self._notes = notes_file(self._folder, self._rank)
            write_facts(self._folder, self._rank, self._facts)
        self._chunks.append(chunk)
        if self._perturbation:
            if any(map(is_sharded, chunk.parameters())):
                raise BadInput("--calibrate cannot move the weights of an FSDP model")
            nudge_weights(place_tensors(chunk)[0], self._perturbation)
        if not self._records_tensors_at(1):
            return
        if can_watch(chunk.config) and hasattr(chunk, "decoder"):
            self._passes.append(Passes(chunk, self._collector, lambda: self._looking))

    def _train_step(  # type: ignore[override]
        self,
        train_step: Callable[[], Any],
        optimizer: Any,
        opt_param_scheduler: Any,
        iteration: int,
        model: Any,
    ) -> Any:
        if self._optimizer is None:
            self.add_model(model)
            self.take_optimizer(optimizer, lookup("megatron.training:get_args")())
            self._forget_from(iteration + 1)
        for passes in self._passes:
            passes.samples_this_step = 0
        self._in_train_step = True
        try:
            return super()._train_step(train_step, optimizer, opt_param_scheduler, iteration)
        finally:
            self._in_train_step = False

    def _evaluate(self, evaluate: Callable[[], Any]) -> Any:
        return super()._evaluate(evaluate) if self._step else evaluate()

    def _forget_from(self, step: int) -> None:
        """A restarted rank trains these steps again."""
        earlier = [note for note in read_notes(self._notes) if note.step < step]
        self._notes.unlink(missing_ok=True)
        for note in earlier:
            append_note(self._notes, note)

    def loss_computed(self, loss: Any, count: Any) -> None:
        if not self._in_train_step:
            self._scheduled_losses.append((loss, count))

    def updating(self, optimizer: Any) -> None:
        if self._optimizer is None and self._chunks:
            self.take_optimizer(optimizer)
        if optimizer is self._optimizer and not self._in_train_step:
            # A subclass's step calls its parent's.
            self._updates_entered += 1
            if self._updates_entered == 1:
                self._before_update()

    def updated(self, optimizer: Any, result: Any = None) -> None:
        if optimizer is self._optimizer and self._updates_entered:
            self._updates_entered -= 1
            if not self._updates_entered:
                self._end_step(result)

    def _end_step(self, result: Any) -> None:
        self._after_update()
        if not self._step:
            self._forget_from(1)
        self._step += 1
        if self._looking:
            self.state.add_state(self._collector)
        note = RankStep(self._step, shards=self._collector.take())
        if isinstance(result, tuple) and result[1] is not None:
            note.metrics[GRAD_NORM] = float(result[1])
        if rates := [group["lr"] for group in self._optimizer.param_groups]:
            note.metrics[LEARNING_RATE] = float(max(rates))
        if losses := self._given_losses or self._scheduled_losses:
            note.loss = (sum(float(s) for s, _ in losses), sum(float(n) for _, n in losses))
        self._write(note, result)
        self._given_losses, self._scheduled_losses = [], []
        for passes in self._passes:
            passes.samples_this_step = 0
        self._looking = self._records_tensors_at(self._step + 1)


@functools.cache
def _listen() -> None:
    """Once for all recorders, so that they can be closed in any order."""
    steps = {f"{kind.__module__}:{kind.__qualname__}.step" for kind in _steppers(MegatronOptimizer)}
    advice = [Around(step, _megatron_update) for step in sorted(steps)]
    _until_exit.enter_context(applying([*advice, Around(_LOSS_OF_A_MICROBATCH, _take_loss)]))
    register_optimizer_step_pre_hook(lambda optimizer, *_: _tell(LoopRecorder.updating, optimizer))
    register_optimizer_step_post_hook(lambda optimizer, *_: _tell(LoopRecorder.updated, optimizer))


def _steppers(base: Any) -> Iterator[type]:
    for kind in base.__subclasses__():
        if "step" in vars(kind) and "<locals>" not in kind.__qualname__:
            yield kind
        yield from _steppers(kind)


def _tell(event: Callable[..., None], *details: Any) -> None:
    for recorder in _listening:
        event(recorder, *details)


def _megatron_update(update: Callable[[], Any], optimizer: Any) -> Any:
    _tell(LoopRecorder.updating, optimizer)
    result = update()
    _tell(LoopRecorder.updated, optimizer, result)
    return result


def _take_loss(
    compute: Callable[..., Any], model: Any, loss_func: Any, collect_non_loss_data: bool
) -> Any:
    if not _listening or loss_func is None or collect_non_loss_data or not is_training(model):
        return compute()

    def telling(output: Any) -> Any:
        loss, *count, _ = result = loss_func(output)
        # A copy, since the schedule goes on to scale the loss in place.
        _tell(LoopRecorder.loss_computed, loss.detach().clone(), count[0] if count else 1)
        return result

    return compute(loss_func=telling)
