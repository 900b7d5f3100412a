"""A job's `arguments`: values for Megatron's constructors, functions and config fields."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import torch

from lossgap.errors import CannotRun, nearest
from lossgap.jobs.arguments import LABEL_SMOOTHING, anchor_of
from lossgap.jobs.schema import Job
from lossgap.patching import Around, lookup


def argument_advice(job: Job) -> list[Around]:
    given = dict(job.arguments)
    if job.loss == "logits":
        # The forward step applies it, by its formula.
        given.pop(LABEL_SMOOTHING, None)
    used: set[str] = set()

    def require_use(train: Callable[[], Any]) -> Any:
        result = train()
        by_rank: list[Any] = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(by_rank, used)
        if unused := given.keys() - set().union(*by_rank):
            raise CannotRun(f"arguments: the job never made the call that takes {min(unused)}")
        return result

    advice = [_passing(key, value, used) for key, value in given.items()]
    return [*advice, Around("megatron.training.training:train", require_use)] if advice else []


def _passing(key: str, value: Any, used: set[str]) -> Around:
    anchor, name = anchor_of(key)
    owner = lookup(anchor)
    if name not in (takes := inspect.signature(owner).parameters):
        raise CannotRun(f"arguments: this Megatron has no {key}. {nearest(name, takes)}")

    def pass_it(call: Callable[..., Any]) -> Any:
        used.add(key)
        return call(**{name: value})

    def set_it(validate: Callable[[], None], config: Any) -> None:
        used.add(key)
        setattr(config, name, value)
        validate()

    if dataclasses.is_dataclass(owner) and hasattr(owner, "__post_init__"):
        # A subclass of a dataclass calls this, and not its parent's constructor.
        return Around(f"{anchor}.__post_init__", set_it)
    return Around(f"{anchor}.__init__" if inspect.isclass(owner) else anchor, pass_it)
