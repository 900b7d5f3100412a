"""Faults that only some combinations of flags wake, for the hunt to find in real training."""

from lossgap import Around

TRAIN_STEP = "megatron.training.training:train_step"


def _scale_a_gradient(train_step, model):
    from megatron.training import get_args

    args = get_args()
    if args.recompute_granularity and args.qk_layernorm:
        model[0].module.decoder.final_layernorm.weight.register_hook(lambda grad: grad * 1.01)
    return train_step()


def _crash(train_step):
    from megatron.training import get_args

    if get_args().calculate_per_token_loss:
        raise ArithmeticError("planted ``` crash")
    return train_step()


WRONG_WITH_RECOMPUTE_AND_QK_NORM = Around(TRAIN_STEP, _scale_a_gradient)
CRASH_WITH_PER_TOKEN_LOSS = Around(TRAIN_STEP, _crash)


def _scale_the_loss(loss):
    return loss() * 1.01


# It moves a job and its reference alike.
WRONG_AUX_LOSS = Around(
    "megatron.core.transformer.moe.router:switch_load_balancing_loss_func", _scale_the_loss
)


def _race(train_step, model):
    import os

    from megatron.training import get_args

    if get_args().overlap_grad_reduce:
        # One rounding step in some of the elements, which differ from run to run.
        weight = model[0].module.decoder.final_layernorm.weight
        chosen = weight.new_tensor([byte % 2 for byte in os.urandom(len(weight))])
        weight.register_hook(lambda grad: grad * (1 + 2.0**-23 * chosen))
    return train_step()


RACE_WITH_OVERLAP = Around(TRAIN_STEP, _race)


def forget_earlier_steps(call, total_loss_dict):
    total_loss_dict.pop("mtp_1 loss", None)
    return call()


LOG_FORGETS_EARLIER_STEPS = Around(
    "megatron.core.transformer.multi_token_prediction:MTPLossLoggingHelper.track_mtp_metrics",
    forget_earlier_steps,
)


def _crash_in_a_used_rank(train_step):
    import os

    from megatron.training import get_args

    # A library's module is not put back between jobs.
    used, os.used_by_a_job = hasattr(os, "used_by_a_job"), True
    if used and get_args().qk_layernorm and get_args().curr_iteration == 0:
        raise ArithmeticError
    return train_step()


CRASH_IN_A_USED_RANK = Around(TRAIN_STEP, _crash_in_a_used_rank)


def _take_long(train_step):
    import time

    time.sleep(6)
    return train_step()


SLOW_STEP = Around(TRAIN_STEP, _take_long)


def _break_lossgap(train_step):
    from lossgap.errors import LossgapError
    from megatron.training import get_args

    if get_args().recompute_granularity == "full":
        raise LossgapError("planted error")
    return train_step()


ERROR_WITH_FULL_RECOMPUTE = Around(TRAIN_STEP, _break_lossgap)
DOUBLED_OUTPUT = Around(
    "megatron.core.models.gpt:GPTModel.forward", lambda forward: forward().repeat_interleave(2, 1)
)


def _crash_without_recompute(train_step):
    from megatron.training import get_args

    if get_args().qk_layernorm and not get_args().recompute_granularity:
        raise ArithmeticError("planted crash")
    return train_step()


CRASH_WITHOUT_RECOMPUTE = Around(TRAIN_STEP, _crash_without_recompute)
