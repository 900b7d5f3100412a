"""Calling `pretrain` in any release. Differences are told by what exists, never by version."""

import argparse
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy
import torch
from megatron.core import parallel_state
from megatron.core.enums import ModelType
from megatron.core.models.gpt import GPTModel
from megatron.training import training

from lossgap.errors import BadInput, CannotRun
from lossgap.jobs.schema import Job
from lossgap.patching import Around, applying, exists, lookup
from lossgap.worker.cpu import plain_layers
from lossgap.worker.mcore import flags, models
from lossgap.worker.mcore.apex import fusion_in_te_layers_alone
from lossgap.worker.mcore.calling import call_with_known
from lossgap.worker.mcore.groups import rendezvous

_ARGUMENTS = "megatron.training.arguments"
_CONFIGS = "megatron.training.argument_utils"
_GLOBALS = "megatron.training.global_vars"
_MOE_LOG = "megatron.training.training:track_moe_metrics"
# The dataset helpers serve only Megatron's own datasets, and the rest only the first step's speed.
_SKIPPED = (
    "megatron.training.initialize:_compile_dependencies",
    "megatron.training.initialize:_warmup_jit_function",
    "megatron.training.training:warmup_training_kernels",
)


def pretrain(
    job: Job, device: str, datasets: Callable[..., Any], forward_step: Callable[..., Any]
) -> None:
    def take_flags(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        sys.argv = ["lossgap", *flags.command_line(job, device, parser)]
        vars(parser)["error"] = flags.refuse
        return parser

    takes = inspect.signature(GPTModel.forward).parameters
    if job.data.layout == "padded" and not {"padding_mask", "kwargs"} & takes.keys():
        raise CannotRun("this Megatron's model takes no padding mask")
    advice = [Around(anchor, lambda _: None) for anchor in _SKIPPED if exists(anchor)]
    advice.append(Around(f"{_ARGUMENTS}:validate_args", _blame_the_flags))
    if device == "cpu":
        start = "megatron.training.initialize:initialize_megatron"
        advice.append(Around(start, lambda call: call(allow_no_cuda=True)))
    if job.flags.get("transformer-impl", "local" if device == "cpu" else None) == "local":
        advice += plain_layers.advice()
    elif not job.flags.get("no-gradient-accumulation-fusion", True):
        advice += fusion_in_te_layers_alone()
    if exists(_MOE_LOG) and _says(lookup(_MOE_LOG), "if writer is not None: aux_losses"):
        # Until March 2025 the routers' losses were logged only if there was a TensorBoard writer.
        advice.append(Around(_MOE_LOG, lambda log, writer: log(writer=writer or mock.Mock())))
    if _says(training.train_step, "isinstance(val, tuple)"):
        forward_step = _with_reduced_losses(forward_step)
    # Checkpoints up to 0.15 use this name, which NumPy 2 has dropped.
    vars(numpy).setdefault("product", numpy.prod)
    arguments: dict[str, Any] = {
        "train_valid_test_dataset_provider": datasets,
        "model_type": ModelType.encoder_or_decoder,
        "model_provider": models.provide_model,
        "forward_step_func": forward_step,
        "get_embedding_ranks": models.embedding_ranks,
    }
    parameters = inspect.signature(training.pretrain).parameters
    if "store" in parameters:
        arguments["store"] = rendezvous()
    else:
        # Before 0.13 Megatron would look for MASTER_ADDR and a port.
        join = "torch.distributed:init_process_group"
        advice.append(Around(join, lambda call: call(store=rendezvous())))
    with applying(advice):
        if "extra_args_provider" in parameters:
            arguments["extra_args_provider"] = take_flags
        else:
            args = lookup(f"{_ARGUMENTS}:parse_and_validate_args")(take_flags)
            if "cfg_container" in parameters:
                model = _model_config(args)
                arguments["cfg_container"] = _run_config(args, model)
                if model and parameters["model_provider"].default is None and job.builder == "auto":
                    # Megatron's own builder makes the model, as it does for its own scripts.
                    del arguments["model_provider"]
        training.pretrain(**arguments)


def _says(function: Callable[..., Any], code: str) -> bool:
    """For a difference that shows in no name or signature."""
    return code in " ".join(inspect.getsource(function).split())


def _with_reduced_losses(forward_step: Callable[..., Any]) -> Callable[..., Any]:
    """Before 0.13 the script, not `train_step`, summed each logged loss over the replicas."""

    def reduced(loss: Callable[..., Any], output: Any) -> Any:
        total, tokens, logged = loss(output)
        group = parallel_state.get_data_parallel_group(with_context_parallel=True)
        for pair in logged.values():
            torch.distributed.all_reduce(pair, group=group)
        return total, tokens, {name: tuple(pair) for name, pair in logged.items()}

    def step(*args: Any, **kwargs: Any) -> Any:
        output, loss = forward_step(*args, **kwargs)
        return output, functools.partial(reduced, loss)

    return step


def _model_config(args: argparse.Namespace) -> Any:
    anchor = f"{_CONFIGS}:{'hybrid' if models.is_hybrid(args) else 'gpt'}_config_from_args"
    return lookup(anchor)(args) if exists(anchor) else None


def _run_config(args: argparse.Namespace, model: Any) -> Any:
    config = call_with_known(
        lookup(f"{_CONFIGS}:pretrain_cfg_container_from_args"), args=args, model_cfg=model
    )
    if exists(register := f"{_GLOBALS}:set_run_config"):
        lookup(register)(config)
    # 0.20 leaves these two to the script; later, `initialize_megatron` calls them.
    services = "initialize_runtime_services"
    if exists(f"{_GLOBALS}:{services}") and not exists(f"megatron.training.initialize:{services}"):
        call_with_known(lookup(f"{_GLOBALS}:{services}"), args=args, training=True)
        if exists(resolve := f"{_CONFIGS}:resolve_tokenizer_vocab_size"):
            lookup(resolve)(config, args.padded_vocab_size)
    return config


def _blame_the_flags(validate: Callable[[], Any]) -> Any:
    try:
        return validate()
    except (AssertionError, ValueError) as error:
        raise BadInput(f"Megatron refuses the job's flags: {error or repr(error)}") from error
