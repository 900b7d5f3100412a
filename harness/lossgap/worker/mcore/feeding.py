"""The two callbacks that a Megatron script gives `pretrain`: its datasets and its forward step."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from megatron.core import parallel_state, utils
from megatron.core.datasets.utils import Split
from megatron.training import get_args

from lossgap.jobs.arguments import LABEL_SMOOTHING
from lossgap.jobs.schema import Data, Job
from lossgap.traces.schema import LOSS
from lossgap.worker.inputs.samples import Samples
from lossgap.worker.mcore import masks, packing
from lossgap.worker.mcore.calling import call_with_known
from lossgap.worker.mcore.datasets import megatron_datasets
from lossgap.worker.mcore.logits import token_losses
from lossgap.worker.mcore.own_groups import actual_groups
from lossgap.worker.mcore.recorder import Recorder
from lossgap.worker.process.blame import WrongShape

# The mean number of positions in a microbatch that attention is told to treat as real.
VALID_TOKENS = "valid tokens"
_ENDLESS = 2**40

Loss = tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]


def dataset_provider(job: Job, recorder: Recorder) -> Callable[..., Any]:
    def provide(counts: list[int], vp_stage: int | None = None) -> tuple[Any, Any, None]:
        own = masks.dataset_masks if job.data.masks == "megatron" else None
        samples = functools.partial(
            Samples, job.data, seed=job.seed, length=get_args().seq_length, masks=own
        )
        train, valid, _ = counts
        if job.data.dataset != "lossgap":
            trained, whole = megatron_datasets(job, recorder, train, valid)
            return trained, None if valid == 0 else _for_validation(whole), None
        if job.flags.get("step-batch-size-schedule"):
            # Megatron counts as if the batch kept its first size. Samples are made on demand.
            train = _ENDLESS
        held_out = _for_validation(samples(count=valid, held_out=True)) if valid else None
        return samples(count=train, served=recorder.sample_served), held_out, None

    # Every rank reads its own batches, so nothing has to be broadcast.
    vars(provide)["is_distributed"] = True
    return provide


def _for_validation(dataset: Any) -> Any:
    # By this Megatron knows to read it in microbatches of `--eval-micro-batch-size`.
    dataset.split = Split.valid
    return dataset


def forward_step(
    job: Job,
    recorder: Recorder,
    data_iterator: Any,
    model: Any,
    return_schedule_plan: bool = False,
) -> tuple[Any, Callable[..., Loss]]:
    data, samples = job.data, dict(next(data_iterator))
    # It stays whole under context parallelism, as the plain attention gathers the sequence.
    attention_mask = _attention_mask(samples.pop("attention_mask", None), data)
    batch = _this_ranks_share(samples, data, utils.get_model_config(model))
    inputs = (batch["tokens"], batch["position_ids"], attention_mask)
    extras = {"labels": batch["labels"]} if job.loss == "model" else {}
    if getattr(get_args(), "mtp_num_layers", None):
        extras["loss_mask"] = batch["loss_mask"]
    for optional in ("padding_mask", "packed_seq_params"):
        if batch.get(optional) is not None:
            extras[optional] = batch[optional]
    with recorder.watching(batch["token_numbers"]):
        output = (model.build_schedule_plan if return_schedule_plan else model)(*inputs, **extras)
    counts = {VALID_TOKENS: batch["packed_seq_params"].cu_seqlens_q[-1]} if data.pad_to else {}
    loss = functools.partial(masked_loss, batch["loss_mask"], counts)

    def loss_of(returned: torch.Tensor) -> Loss:
        if returned.shape[:2].numel() != (tokens := batch["loss_mask"].numel()):
            raise WrongShape(f"the model returned {list(returned.shape)} for {tokens} tokens")
        if job.loss == "model":
            return loss(returned)
        vocabulary = utils.get_attr_wrapped_model(model, "vocab_size")
        smoothing = float(str(job.arguments.get(LABEL_SMOOTHING, 0)))
        return loss(token_losses(returned, batch["labels"], vocabulary, smoothing))

    return output, loss_of


def _attention_mask(served: torch.Tensor | None, data: Data) -> torch.Tensor | None:
    """True hides a key from a query."""
    if served is not None:
        return served.cuda()
    if not data.attention_mask:
        return None
    shape = (1, 1, get_args().seq_length, get_args().seq_length)
    return torch.ones(shape, dtype=torch.bool, device=torch.cuda.current_device()).triu(1)


def masked_loss(
    loss_mask: torch.Tensor, counts: dict[str, torch.Tensor], losses: torch.Tensor
) -> Loss:
    """The summed loss, the token count, and pairs whose quotients Megatron averages and logs."""
    total = (losses.float().reshape(-1) * loss_mask.reshape(-1)).sum()
    tokens = loss_mask.sum()
    logged = {LOSS: torch.stack([total.detach(), tokens])}
    for name, count in counts.items():
        logged[name] = torch.stack([count.float(), torch.ones_like(tokens)])
    return total, tokens.to(torch.int), logged


@actual_groups()
def _this_ranks_share(samples: dict[str, torch.Tensor], data: Data, config: Any) -> dict[str, Any]:
    batch = {name: tensor.cuda() for name, tensor in samples.items()}
    if data.layout == "packed":
        return packing.packed_batch(batch, packing.with_tail(config, data.pad_to, data.tail))
    if data.masks == "megatron":
        delivered = masks.broadcast(batch).get("padding_mask")
        batch.pop("padding_mask", None)
        if delivered is not None:
            batch["padding_mask"] = delivered
    share: dict[str, Any] = call_with_known(
        utils.get_batch_on_this_cp_rank,
        batch=batch,
        cp_group=parallel_state.get_context_parallel_group(),
        is_hybrid_cp=False,
        dynamic_cp=False,
    )
    return share
