"""A script in the manner of Megatron's own, for the pinned release. It knows nothing of lossgap."""

import torch
from megatron.core.enums import ModelType
from megatron.training import argument_utils, global_vars, pretrain
from megatron.training.arguments import parse_and_validate_args


def datasets(counts, vp_stage=None):
    draw = torch.Generator().manual_seed(0)
    return [torch.randint(64, (count, 17), generator=draw) for count in counts]


def loss(losses):
    total, count = losses.sum(), torch.tensor(losses.numel())
    return total, count, {"lm loss": torch.stack([total.detach(), count])}


def forward_step(texts, model):
    text = next(texts).cuda()
    positions = torch.arange(16, device=text.device).expand(len(text), -1)
    return model(text[:, :-1], positions, None, labels=text[:, 1:].contiguous()), loss


if __name__ == "__main__":
    # A wheel has no Makefile for the dataset helpers, which this script does not use.
    from megatron.core.datasets import utils

    utils.compile_helpers = lambda: None
    datasets.is_distributed = True
    args = parse_and_validate_args()
    model = argument_utils.gpt_config_from_args(args)
    config = argument_utils.pretrain_cfg_container_from_args(args, model)
    global_vars.set_run_config(config)
    pretrain(config, datasets, ModelType.encoder_or_decoder, forward_step)
