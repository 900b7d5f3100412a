"""A job, run by Megatron's own `pretrain`. We supply the data, the weights and the loss."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import msgspec
import torch
from megatron.core import parallel_state, utils
from megatron.training import get_args

from lossgap.fixes.around import Around, applying
from lossgap.jobs.schema import Job
from lossgap.launch.protocol import TrainRequest
from lossgap.traces.schema import LOSS
from lossgap.traces.shards import notes_file
from lossgap.worker import context, releases
from lossgap.worker.recorder import Recorder
from lossgap.worker.samples import Samples
from lossgap.worker.switching import named_advice
from lossgap.worker.weights import set_initial_weights


def train_request(request: dict[str, Any]) -> dict[str, Any]:
    parsed = msgspec.convert(request, TrainRequest)
    return train(parsed.job, perturbation=parsed.perturbation)


def train(job: Job, *, perturbation: int = 0) -> dict[str, Any]:
    me = context.current()
    recorder = Recorder(notes_file(me.folder, me.rank), job.records_tensors_at)

    def start_from_our_weights(setup: Callable[[], Any]) -> Any:
        model, optimizer, _ = built = setup()
        recorder.attach(model, optimizer)
        if not (job.flags.get("load") or job.flags.get("pretrained-checkpoint")):
            std = get_args().init_method_std
            parameters = recorder.state.parameters
            set_initial_weights(parameters, seed=job.seed, std=std, perturbation=perturbation)
            optimizer.reload_model_params()
        return built

    setup = Around("megatron.training.training:setup_model_and_optimizer", start_from_our_weights)
    own = [around for name in job.advice for around in named_advice(name)]
    try:
        with applying([*own, setup, *recorder.advice()]):
            step = functools.partial(_forward_step, recorder)
            releases.pretrain(job, me.device, _dataset_provider(job, recorder), step)
    except SystemExit as stopped:
        # How Megatron leaves after `--exit-interval`.
        if stopped.code:
            raise
    return {"argv": sys.argv[1:], "kinds": recorder.kinds, "graph_replays": recorder.graph_replays}


def _dataset_provider(job: Job, recorder: Recorder) -> Callable[..., Any]:
    def provide(counts: list[int], vp_stage: int | None = None) -> tuple[Any, Any, None]:
        samples = functools.partial(Samples, job.data, seed=job.seed, length=get_args().seq_length)
        train, valid, _ = counts
        held_out = samples(count=valid, held_out=True) if valid else None
        return samples(count=train, served=recorder.sample_served), held_out, None

    # Every rank reads its own batches, so nothing has to be broadcast.
    vars(provide)["is_distributed"] = True
    return provide


def _forward_step(
    recorder: Recorder, data_iterator: Any, model: Any, return_schedule_plan: bool = False
) -> tuple[Any, Callable[..., Any]]:
    batch = releases.call_with_known(
        utils.get_batch_on_this_cp_rank,
        batch={name: tensor.cuda() for name, tensor in next(data_iterator).items()},
        cp_group=parallel_state.get_context_parallel_group(),
        is_hybrid_cp=False,
        dynamic_cp=False,
    )
    inputs = (batch["tokens"], batch["position_ids"], None)
    extras = {"labels": batch["labels"]}
    if get_args().mtp_num_layers:
        extras["loss_mask"] = batch["loss_mask"]
    if "padding_mask" in batch:
        extras["padding_mask"] = batch["padding_mask"]
    with recorder.watching(batch["token_numbers"]):
        output = (model.build_schedule_plan if return_schedule_plan else model)(*inputs, **extras)
    return output, functools.partial(masked_loss, batch["loss_mask"])


def masked_loss(
    loss_mask: torch.Tensor, losses: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]:
    """The summed loss, the token count, and both again for Megatron to average and log."""
    total = (losses.float().reshape(-1) * loss_mask.reshape(-1)).sum()
    tokens = loss_mask.sum()
    return total, tokens.to(torch.int), {LOSS: torch.stack([total.detach(), tokens])}
