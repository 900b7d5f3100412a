"""Faults planted in Megatron's datasets, evaluation, checkpoint arguments and process groups."""

import torch
from lossgap.patching import Around

GPT = "megatron.core.datasets.gpt_dataset"
TRAINING = "megatron.training.training"


def _keep_the_padding(get, dataset):
    sample = get()
    dataset.cached_loss_mask = sample["loss_mask"]
    return sample


def _edited(**edits):
    def edit(get):
        sample = get()
        return sample | {name: change(sample) for name, change in edits.items()}

    return edit


def _forget_the_base(load, args):
    base, result = args.rotary_base, load()
    args.rotary_base = base
    return result


def _draw(evaluate):
    torch.rand(1, device=torch.cuda.current_device())
    return evaluate()


def _keep_to_this_replica(evaluate):
    with Around("torch.distributed:all_reduce", lambda _: None).applied():
        return evaluate()


STALE_MASK = Around(f"{GPT}:GPTDataset.__getitem__", _keep_the_padding)
UNSHIFTED_LABELS = Around(f"{GPT}:GPTDataset.__getitem__", _edited(labels=lambda s: s["tokens"]))
NO_RESET = Around(
    f"{GPT}:_get_ltor_masks_and_position_ids", lambda call: call(reset_position_ids=False)
)
REPEATED_SAMPLES = Around(f"{GPT}:_build_shuffle_index", lambda call: call() // 4)
ONE_SIDED_BLEND = Around(
    "megatron.core.datasets.blended_dataset:BlendedDataset.__getitem__",
    lambda get: get(idx=0),
)
LOSS_ON_PROMPTS = Around(
    "megatron.training.datasets.sft_dataset:SFTDataset.__getitem__",
    _edited(loss_mask=lambda s: (s["labels"] != 0).float()),
)
EVALUATION_DRAWS = Around(f"{TRAINING}:evaluate", _draw)
UNREDUCED_VALIDATION = Around(f"{TRAINING}:evaluate", _keep_to_this_replica)
FORGOTTEN_ARGUMENT = Around(
    "megatron.training.checkpointing:load_args_from_checkpoint", _forget_the_base
)
GLOBAL_GROUP = Around(
    "megatron.core.tensor_parallel.mappings:reduce_from_tensor_model_parallel_region",
    lambda reduce: reduce(group=None),
)
