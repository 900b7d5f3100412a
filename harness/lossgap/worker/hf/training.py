"""A job, trained by transformers on lossgap's weights and tokens, and noted as a rank notes it."""

import math
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import default_collate

from lossgap.families.planning import Plan
from lossgap.traces.schema import GRAD_NORM, KINDS, LEARNING_RATE, LOSS
from lossgap.traces.shards import RankStep, append_note
from lossgap.worker.hf.float64 import in_float64
from lossgap.worker.hf.losses import Batch, StepLoss
from lossgap.worker.hf.model import Network, Pass, router_of
from lossgap.worker.hf.tensors import megatron_tensors
from lossgap.worker.hf.updating import Updater
from lossgap.worker.inputs.samples import Samples
from lossgap.worker.inputs.weights import initial_weights
from lossgap.worker.record.fingerprints import Axis, Collector


def train(plan: Plan, notes: Path) -> dict[str, Any]:
    trainer = Trainer(plan)
    for step in range(1, plan.job.steps + 1):
        append_note(notes, trainer.step(step))
    return {"kinds": trainer.kinds}


class Trainer:
    def __init__(self, plan: Plan) -> None:
        job, recipe = plan.job, plan.recipe
        self._plan, self._size = plan, recipe.global_batch_size or 1
        with in_float64():
            self.network = Network(plan.blueprint, recipe)
        self._tensors = megatron_tensors(self.network)
        for tensor in self._tensors:
            shape = tuple(tensor.of(lambda part: part).shape)
            drawn = initial_weights(
                tensor.name,
                shape,
                matrix=tensor.is_matrix,
                seed=job.seed,
                std=recipe.init_method_std,
            )
            if drawn is not None:
                tensor.load(drawn.double())
        self._updater = Updater(self._tensors, recipe, job.steps)
        count = job.steps * self._size
        self._samples = Samples(job.data, seed=job.seed, length=recipe.seq_length, count=count)
        self._collector, self._looking = Collector(), False
        # Megatron keeps YaRN's tables among its buffers, and they have no counterpart here.
        rope = plan.blueprint.trunk.config.get("rope_parameters", {})
        buffers = recipe.moe_router_enable_expert_bias and rope.get("rope_type") != "yarn"
        self.kinds = [kind for kind in KINDS if buffers or kind != "buffer"]

    def step(self, step: int) -> RankStep:
        plan, recipe = self._plan, self._plan.recipe
        self._looking = plan.job.records_tensors_at(step)
        numbers = torch.arange((step - 1) * self._size, step * self._size)
        batch = default_collate([self._samples[number] for number in numbers.tolist()])
        self._note(
            "batch/tokens", batch["tokens"].masked_fill(batch["token_numbers"] < 0, -1), numbers
        )
        self._updater.zero_gradients()
        loss, together = StepLoss(plan, batch), recipe.micro_batch_size * plan.replicas
        for start in range(0, self._size, together):
            part = {name: rows[start : start + together] for name, rows in batch.items()}
            with in_float64():
                computed = self.network(part["tokens"])
            loss.of(computed, part).backward()
            self._note_pass(computed, part, start)
        for tensor in self._tensors:
            self._note(f"grad/{tensor.name}", tensor.of(lambda part: part.grad))
        norm, rate = self._updater.update(step - 1)
        if recipe.moe_router_enable_expert_bias:
            # DeepSeek-V3, section 2.1.2: down for an expert above the mean load, and up below it.
            for router, load in loss.loads.items():
                change = recipe.moe_router_bias_update_rate * (load.mean() - load).sign()
                router.e_score_correction_bias += change
        self._note_state()
        metrics = {LOSS: loss.logged, GRAD_NORM: norm, LEARNING_RATE: rate}
        if plan.logged:
            metrics |= {f"logged {name}": value for name, value in self._logged(loss).items()}
        return RankStep(step, step * self._size, metrics, self._collector.take())

    def _logged(self, loss: StepLoss) -> dict[str, float]:
        logged = {LOSS: loss.logged} | loss.side_losses()
        if self._plan.recipe.log_params_norm:
            weights = (each.of(lambda part: part) - each.centre for each in self._tensors)
            logged["params norm"] = math.hypot(*(float(each.norm()) for each in weights))
        return logged

    def _note_pass(self, computed: Pass, batch: Batch, start: int) -> None:
        tokens = batch["token_numbers"].reshape(-1)
        routes = {routing.router: routing.chosen for routing in computed.routings}
        for index, layer in enumerate(self.network.layers):
            at = f"decoder.layers.{index}"
            if router := router_of(layer):
                self._note_tokens(f"routing/{at}.mlp.router", routes[router], tokens, start)
            self._note_tokens(f"activation/{at}", computed.activations[index], tokens, start)

    def _note_state(self) -> None:
        for tensor in self._tensors:
            for name, moment in self._updater.moments(tensor).items():
                self._note(f"optimizer/{tensor.name}.{name}", moment)
            self._note(f"param/{tensor.name}", tensor.of(lambda part: part) - tensor.centre)
        if "buffer" in self.kinds:
            self._note_routers()

    def _note_routers(self) -> None:
        """The expert bias, and the counts that have to be empty again between steps."""
        layers = {f"decoder.layers.{i}": layer for i, layer in enumerate(self.network.layers)}
        for index, mtp in enumerate(self.network.mtp):
            layers[f"mtp.layers.{index}.transformer_layer"] = mtp.layer
        for at, layer in layers.items():
            if router := router_of(layer):
                bias = router.e_score_correction_bias
                self._note(f"buffer/{at}.mlp.router.expert_bias", bias)
                counts = {"local_tokens_per_expert": bias * 0}
                if "global_aux_loss" in self._plan.recipe.aux_losses():
                    counts |= {"global_tokens_per_expert": bias * 0, "ga_steps": torch.zeros(())}
                # No checkpoint holds these, so they go by the name of their module.
                module = at.replace("transformer_layer", "mtp_model_layer")
                for name, empty in counts.items():
                    self._note(f"buffer/{module}.mlp.router.{name}", empty)

    def _note(self, name: str, tensor: torch.Tensor, rows: torch.Tensor | None = None) -> None:
        if self._looking:
            width = tensor.shape[-1] if tensor.dim() else 1
            rows = torch.arange(tensor.numel() // width) if rows is None else rows
            axes = Axis(rows, "rows"), Axis(torch.arange(width), "columns")
            self._collector.add(name, tensor, axes, shape=tuple(tensor.shape))

    def _note_tokens(self, name: str, values: torch.Tensor, tokens: torch.Tensor, at: int) -> None:
        if self._looking:
            width = values.shape[-1]
            axes = Axis(tokens, "rows", left_out=tokens < 0), Axis(torch.arange(width), "columns")
            self._collector.add(name, values, axes, shape=(width,), part=str(at))
