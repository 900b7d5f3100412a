"""Faults to plant in real training, as a job's advice (`faults:NAME`), and plain tasks."""

import os
import signal
import subprocess
import time

from lossgap import Around

TRAIN_STEP = "megatron.training.training:train_step"


def _on_rank_one_at_step_two(action):
    def advice(train_step, iteration):
        if os.environ["RANK"] == "1" and iteration == 1:
            action()
        return train_step()

    return Around(TRAIN_STEP, advice)


def _raise():
    raise ArithmeticError("planted on rank one")


def sleep_for_ever():
    time.sleep(3600)


RAISE = _on_rank_one_at_step_two(_raise)
DIE = _on_rank_one_at_step_two(lambda: os.kill(os.getpid(), signal.SIGKILL))


def _editing_router_gradient(edit):
    def advice(train_step, model, optimizer, iteration):
        config = model[0].config
        finalize = config.finalize_model_grads_func

        def finalize_and_edit(*args, **kwargs):
            finalize(*args, **kwargs)
            edit(model[0].module.decoder.layers[1].mlp.router.weight.main_grad)

        config.finalize_model_grads_func = finalize_and_edit if iteration == 2 else finalize
        try:
            return train_step()
        finally:
            config.finalize_model_grads_func = finalize

    return Around(TRAIN_STEP, advice)


# Each acts on the second router's gradient at step 3.
SCALED_GRADIENT = _editing_router_gradient(lambda grad: grad.mul_(1.0001))
SWAPPED_EXPERTS = _editing_router_gradient(lambda grad: grad.copy_(grad.flip(0)))
NAN_GRADIENT = _editing_router_gradient(lambda grad: grad[0, 0].fill_(float("nan")))
STRAY_REPLICA = _editing_router_gradient(lambda grad: grad.mul_(1 + int(os.environ["RANK"])))


def hang_one_rank():
    import torch
    from lossgap.worker.mcore.groups import start_model_parallel

    start_model_parallel()
    if os.environ["RANK"] == "1":
        sleep_for_ever()
    torch.distributed.barrier()


def wait_for_each_other():
    import torch
    from lossgap.worker.mcore.groups import start_model_parallel

    start_model_parallel()
    torch.distributed.recv(torch.zeros(1), src=1 - int(os.environ["RANK"]))


def keep_a_peer_waiting():
    import torch
    from lossgap.worker.mcore.groups import start_model_parallel

    start_model_parallel()
    if os.environ["RANK"] == "1":
        time.sleep(6)
    torch.distributed.barrier()


def leave_a_child():
    return subprocess.Popen(["sleep", "3600"]).pid


def megatron_file():
    import megatron.core

    return megatron.core.__file__


def _before_each_step(action):
    def advice(train_step, model, optimizer):
        action(model, optimizer)
        return train_step()

    return Around(TRAIN_STEP, advice)


def _needs_muon(*_):
    raise ImportError("Please install emerging_optimizers for this optimizer")


def _fills_the_disk(*_):
    with open("/dev/full", "w") as full:
        full.write("checkpoint")


def _forget_the_norm(call):
    _, optimizer, _ = built = call()
    for link in optimizer.chained_optimizers:
        for group in link.optimizer.param_groups:
            group["params"] = [p for p in group["params"] if p.dim() > 1]
    return built


NEEDS_A_PACKAGE = _before_each_step(_needs_muon)
IMPORTS_NOTHING = _before_each_step(lambda *_: __import__("no_such_module"))
FILLS_THE_DISK = _before_each_step(_fills_the_disk)
BREAKS_THE_RECORDER = Around("lossgap.worker.mcore.layout:global_modules", lambda _: None)
UNKNOWN_OPTIMIZER = Around("lossgap.worker.mcore.state:_state_of", lambda _: {})
UNTRAINED_NORMS = Around("megatron.training.training:setup_model_and_optimizer", _forget_the_norm)


# Each of the rest breaks an invariant, and moves a job and its reference alike.
_OPTIMIZERS = "megatron.core.optimizer.optimizer"
_SCHEDULER = "megatron.core.optimizer_param_scheduler:OptimizerParamScheduler"
_CAST = f"{_OPTIMIZERS}:Float16OptimizerWithFloat16Params._copy_main_params_to_model_params"


def _after_reduction(edit):
    def advice(finalize, model):
        finalize()
        for chunk in model:
            for name, weight in chunk.named_parameters():
                edit(name, weight.main_grad)

    return Around("megatron.core.distributed.finalize_model_grads:finalize_model_grads", advice)


def _scaling(part, factor):
    return _after_reduction(lambda name, grad: grad.mul_(factor()) if part in name else None)


def _stepping_with(**factors):
    """The optimizer steps with other settings than those that it shows before and after."""

    def advice(update, optimizer):
        groups = optimizer.optimizer.param_groups
        shown = [{name: group[name] for name in factors} for group in groups]
        for group in groups:
            group.update({name: group[name] * factor for name, factor in factors.items()})
        result = update()
        for group, settings in zip(groups, shown, strict=True):
            group.update(settings)
        return result

    kinds = ("FP32Optimizer", "MixedPrecisionOptimizer")
    return [Around(f"{_OPTIMIZERS}:{kind}.step_with_ready_grads", advice) for kind in kinds]


def _truncating(cast, optimizer):
    import torch

    cast()
    for weight, master in zip(*optimizer._get_model_and_main_params_data_float16(), strict=True):
        weight.copy_((master.view(torch.int32) & -(2**16)).view(torch.float32))


def _halving_moments(load, optimizer):
    result = load()
    for link in optimizer.chained_optimizers:
        for state in link.optimizer.state.values():
            state["exp_avg"].mul_(0.5)
    return result


def _leaking(dimension):
    def advice(attend):
        output, bias = attend()
        return output + 0.1 * output.roll(-1, dimension), bias

    return Around("megatron.core.transformer.attention:Attention.forward", advice)


def _reducing_in_bf16(build, ddp_config):
    ddp_config.grad_reduce_in_fp32 = False
    return build()


def _of_a_subclass(setup):
    _, optimizer, _ = built = setup()
    for link in optimizer.chained_optimizers:
        link.optimizer.__class__ = type("Homemade", (type(link.optimizer),), {})
    return built


NO_GRADIENT = _scaling("final_layernorm", lambda: 0)
UNEQUAL_REPLICAS = _scaling("final_layernorm", lambda: 1 + 1e-6 * int(os.environ["RANK"]))
RACE = _scaling("final_layernorm", lambda: 1 + 2.0**-23 * (os.getpid() % 64))
HASTY_STEP = _stepping_with(lr=1.0001)
NO_STEP = _stepping_with(lr=0)
NO_DECAY = _stepping_with(weight_decay=0)
NO_CLIPPING = Around(f"{_OPTIMIZERS}:clip_grad_by_total_norm_fp32", lambda _: None)
WRONG_NORM = Around(f"{_OPTIMIZERS}:get_grad_norm_fp32", lambda norm: norm() * 1.001)
ONE_MORE_ZERO = Around(f"{_OPTIMIZERS}:count_zeros_fp32", lambda count: count() + 1)
UNSET_WEIGHT = Around(
    "megatron.core.transformer.moe.router:Router.reset_parameters", lambda _: None
)
WRONG_SCHEDULE = Around(f"{_SCHEDULER}.get_lr", lambda rate: rate() * 1.0001)
TRUNCATED_CAST = Around(_CAST, _truncating)
BF16_REDUCTION = Around(
    "megatron.core.distributed.distributed_data_parallel:DistributedDataParallel.__init__",
    _reducing_in_bf16,
)
LOSSY_LOAD = Around("megatron.training.training:load_checkpoint", _halving_moments)
SEES_THE_FUTURE = _leaking(0)
SEES_ITS_NEIGHBOUR = _leaking(1)
HOMEMADE_OPTIMIZER = Around("megatron.training.training:setup_model_and_optimizer", _of_a_subclass)


def _with_a_decay_rate(build, self):
    import torch

    build()
    norm = self.decoder.final_layernorm
    norm.A_log = torch.nn.Parameter(torch.ones(1))
    norm.register_forward_hook(lambda module, _, output: output * module.A_log)


# No fault: a vector that is named as one of Mamba's, whose own layers need a GPU.
DECAY_RATE = Around("megatron.core.models.gpt.gpt_model:GPTModel.__init__", _with_a_decay_rate)


def _with_an_opaque_buffer(set_up):
    import torch
    from megatron.core.utils import unwrap_model

    class Opaque(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
            raise NotImplementedError

    built = set_up()
    decoder = unwrap_model(built[0][0]).decoder
    decoder.register_buffer("opaque", torch.Tensor._make_wrapper_subclass(Opaque, (2,)))
    return built


OPAQUE_BUFFER = Around(
    "megatron.training.training:setup_model_and_optimizer", _with_an_opaque_buffer
)
