"""A training loop on megatron-core, as a user would write one. As a script, it has no lossgap."""

import os
import sys
from contextlib import nullcontext

import torch
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig

LENGTH, ROWS, MICROBATCHES = 16, 2, 4


def build():
    config = TransformerConfig(
        num_layers=2,
        hidden_size=32,
        num_attention_heads=4,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        add_bias_linear=False,
        use_cpu_initialization=True,
        tensor_model_parallel_size=parallel_state.get_tensor_model_parallel_world_size(),
        pipeline_model_parallel_size=parallel_state.get_pipeline_model_parallel_world_size(),
        pipeline_dtype=torch.float32,
        finalize_model_grads_func=finalize_model_grads,
    )
    torch.manual_seed(7)
    return GPTModel(
        config,
        get_gpt_layer_local_spec(),
        vocab_size=64,
        max_sequence_length=LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
    ).cuda()


def batches(step):
    draw = torch.Generator().manual_seed(step)
    everything = torch.randint(64, (MICROBATCHES, ROWS, LENGTH + 1), generator=draw)
    ranks = parallel_state.get_data_parallel_world_size()
    return everything[parallel_state.get_data_parallel_rank() :: ranks].cuda()


def losses_of(model, text):
    positions = torch.arange(LENGTH, device=text.device).expand(ROWS, -1)
    return model(text[:, :-1], positions, None, labels=text[:, 1:].contiguous())


def forward_step(texts, model):
    return losses_of(model, next(texts)), lambda losses: (losses.mean(), {})


def train(recording=lambda *_: nullcontext(), crash_at=None):
    """With Megatron's schedule and optimizer. Returns a sum of the final weights."""
    model = build()
    model = DistributedDataParallel(model.config, DistributedDataParallelConfig(), model)
    optimizer = get_megatron_optimizer(
        OptimizerConfig(lr=1e-2, log_num_zeros_in_grad=True), [model]
    )
    with recording(model, optimizer):
        for step in (1, 2, 3):
            if step == crash_at:
                raise RuntimeError("the loop gave up")
            model.zero_grad_buffer()
            optimizer.zero_grad()
            for only_looking in (True, False):
                with torch.set_grad_enabled(not only_looking):
                    get_forward_backward_func()(
                        forward_step_func=forward_step,
                        data_iterator=iter(batches(step)),
                        model=model,
                        num_microbatches=len(batches(step)),
                        seq_length=LENGTH,
                        micro_batch_size=ROWS,
                        forward_only=only_looking,
                    )
            optimizer.step()
    return sum(parameter.double().sum().item() for parameter in model.parameters())


if __name__ == "__main__":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    parallel_state.initialize_model_parallel()
    model_parallel_cuda_manual_seed(7)
    train(crash_at=int(sys.argv[1]) if sys.argv[1:] else None)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
