"""`groups: own`: the model, DDP, the optimizer and the schedule are handed their process groups.

While they run, `parallel_state` says that each rank is alone. Code that asks it, and not the
collection that it was given, then leaves out a collective or takes the wrong shard.
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.utils import get_model_config

from lossgap.errors import CannotRun
from lossgap.jobs.schema import Job
from lossgap.patching import Around, lookup

_TRAINING = "megatron.training.training"
_SETUP = f"{_TRAINING}:setup_model_and_optimizer"
_P2P = "megatron.core.pipeline_parallel.p2p_communication:P2PCommunicator"

# The variables of `parallel_state`, as the job's layout has them and as one rank alone would.
_actual: dict[str, Any] = {}
_alone: dict[str, Any] = {}


@contextmanager
def _holding(state: dict[str, Any]) -> Iterator[None]:
    variables = vars(parallel_state)
    before = {name: variables[name] for name in state}
    variables.update(state)
    try:
        yield
    finally:
        variables.update(before)


@contextmanager
def actual_groups() -> Iterator[None]:
    """For lossgap's own code, which asks `parallel_state` for the job's layout."""
    with _holding(_actual):
        yield


def own_groups_advice(job: Job) -> list[Around]:
    if job.groups != "own":
        return []
    if "pg_collection" not in inspect.signature(lookup(_SETUP)).parameters:
        raise CannotRun("this Megatron's training code cannot be given process groups")
    if job.builder == "provider":
        raise CannotRun("Megatron's get_model does not pass its process groups to DDP")
    groups: Any = None

    def set_up(setup: Callable[..., Any], pg_collection: Any) -> Any:
        nonlocal groups
        collection = lookup("megatron.core.process_groups_config:ProcessGroupCollection")
        groups = pg_collection or collection.use_mpu_process_groups()
        _make_decoy()
        with _holding(_alone):
            return setup(pg_collection=groups)

    def make_optimizer(make: Callable[..., Any], use_gloo_process_groups: bool) -> Any:
        # Before 0.21 a collection has no gloo groups.
        gloo = use_gloo_process_groups and hasattr(groups, "intra_dp_cp_gloo")
        optimizer = make(pg_collection=groups, use_gloo_process_groups=gloo)
        optimizer.step = _holding(_alone)(optimizer.step)
        return optimizer

    def run_schedule(schedule: Callable[..., Any], *, model: list[Any], **options: Any) -> Any:
        with _holding(_alone):
            peers = lookup(_P2P)(groups.pp, get_model_config(model[0]))
            own = {"pg_collection": groups, "p2p_communicator": peers}
            return schedule(model=model, **options | own)

    return [
        Around(_SETUP, set_up),
        Around(f"{_TRAINING}:get_megatron_optimizer", make_optimizer),
        # Checkpoints are the training script's business, and it uses `parallel_state`.
        Around(f"{_TRAINING}:load_checkpoint", _with_actual_groups),
        Around(
            f"{_TRAINING}:get_forward_backward_func",
            lambda choose: functools.partial(run_schedule, choose()),
        ),
    ]


def _with_actual_groups(call: Callable[[], Any]) -> Any:
    with actual_groups():
        return call()


def _make_decoy() -> None:
    alone, _ = torch.distributed.new_subgroups(1)
    on_gloo, _ = torch.distributed.new_subgroups(1, backend="gloo")
    for name, value in vars(parallel_state).items():
        if isinstance(value, torch.distributed.ProcessGroup):
            _alone[name] = on_gloo if "GLOO" in name else alone
        elif isinstance(value, list) and "_RANKS" in name:
            _alone[name] = [torch.distributed.get_rank()]
        elif re.fullmatch(r"_(MPU|VIRTUAL)_\w+_(RANK|SIZE)", name) and value is not None:
            _alone[name] = None
    _actual.update({name: vars(parallel_state)[name] for name in _alone})
