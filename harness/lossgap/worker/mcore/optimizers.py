"""One view of every optimizer: the share of each parameter that it updates on this rank."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from lossgap.errors import LossgapError
from lossgap.worker.mcore import fsdp
from lossgap.worker.record.pieces import Placed

# In an optimizer's state beside the moments.
_NO_MOMENTS = ("param", "master_param", "step")


@dataclass(frozen=True)
class Share:
    placed: Placed
    # Megatron's, or one of torch's that a user's own loop steps itself.
    optimizer: Any
    group: dict[str, Any]
    # The tensor that the optimizer updates.
    master: Any
    # The slice of the flattened parameter, where the ranks divide it among them.
    owned: slice | None = None

    @property
    def name(self) -> str:
        return self.placed.pieces[0].name

    @property
    def inner(self) -> Any:
        return inner_of(self.optimizer)

    @property
    def kind(self) -> str:
        """The library and the class, such as `torch.AdamW`."""
        kind = type(self.inner)
        return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"

    @property
    def config(self) -> Any:
        return None if self.inner is self.optimizer else self.optimizer.config

    @property
    def state(self) -> Any:
        return self.inner.state.get(self.master, {})

    @property
    def gathered_late(self) -> bool:
        """Whether the other ranks' updates arrive only during the next forward pass."""
        return gathers_late(self.optimizer)

    @property
    def clipped_apart(self) -> bool:
        return getattr(self.placed.tensor, "grad_norm_group", None) is not None

    def hidden_master(self) -> str | None:
        """Why `master` and `state` cannot be read around a step, if they cannot."""
        if getattr(self.config, "use_precision_aware_optimizer", False):
            return "the precision-aware optimizer keeps its state in forms of its own"
        offloading = ("optimizer_cpu_offload", "offload_optimizer_states")
        if any(getattr(self.config, name, False) for name in offloading):
            return "the optimizer's state is offloaded"
        return None

    def hidden_weights(self) -> str | None:
        """Why `weights` are no plain cast of `master`, if they are not."""
        return None if is_plain(self.placed.tensor) else "the weights are quantised, or GTP's"

    def weights(self) -> Any:
        return self._of(self.placed.tensor)

    def gradient(self) -> Any:
        parameter = self.placed.tensor
        gradient = getattr(parameter, "main_grad", parameter.grad)
        return None if gradient is None else self._of(gradient)

    def stepped_gradient(self) -> Any:
        """Torch's optimizers know nothing of `main_grad`."""
        return self.gradient() if self.config else self.master.grad

    def whole_state(self) -> dict[str, Any]:
        """Where the parameter is divided, it has the master weights as `param`."""
        if self.owned:
            return dict(self.optimizer._get_main_param_and_optimizer_states(self.placed.tensor))
        return dict(self.state)

    def moments(self, state: dict[str, Any] | None = None) -> dict[str, Any]:
        size = self.owned.stop - self.owned.start if self.owned else self.placed.tensor.numel()
        return {
            name: moment
            for name, moment in (self.state if state is None else state).items()
            if name not in _NO_MOMENTS and torch.is_tensor(moment) and moment.numel() == size
        }

    def _of(self, whole: Any) -> Any:
        return whole.view(-1)[self.owned] if self.owned else whole


@dataclass(frozen=True, kw_only=True)
class Shard(Share):
    """A share under FSDP. `master` is the local part of `sharded`, which the optimizer has."""

    sharded: Any

    @property
    def state(self) -> Any:
        state = self.inner.state.get(self.sharded, {})
        return {name: fsdp.local(value) for name, value in state.items()}

    @property
    def gathered_late(self) -> bool:
        return True

    def hidden_master(self) -> str | None:
        # FSDP has the master weights itself, so only the moments can have another form.
        dtypes = {getattr(self.config, f"{name}_dtype", None) for name in ("exp_avg", "exp_avg_sq")}
        plain = dtypes == {torch.float32} and not getattr(self.inner, "master_weights", True)
        return None if plain and self.kind.endswith(".FusedAdam") else super().hidden_master()

    def hidden_weights(self) -> str | None:
        return "FSDP keeps the weights and the gradients in buffers of its own"

    def gradient(self) -> Any:
        parameter = self.placed.tensor
        # Under FSDP2 a master weight gets its gradient only within the step.
        holder = parameter if isinstance(parameter, DTensor) else self.sharded
        gradient = getattr(holder, "decoupled_grad", None)
        return fsdp.local(holder.grad if gradient is None else gradient)

    def stepped_gradient(self) -> Any:
        return self.gradient()

    def whole_state(self) -> dict[str, Any]:
        if why := self.hidden_master():
            raise LossgapError(
                f"under FSDP, {why}. To judge by the metrics alone, set tensors_every to 0"
            )
        return dict(self.state, param=self.master)


def shares_of(parameters: Iterable[Placed], optimizers: list[Any]) -> Iterator[Share]:
    """Ask anew in each step: loading a checkpoint replaces an optimizer's groups."""
    held = {
        id(key): (optimizer, group, master)
        for optimizer in optimizers
        if not _is_distributed(optimizer)
        for group in inner_of(optimizer).param_groups
        for master in group["params"]
        for key in (master, getattr(master, "orig_param", master))
    }
    for placed in parameters:
        parameter = placed.tensor
        found = held.get(id(parameter)) or held.get(id(getattr(parameter, "main_param", None)))
        if found and not isinstance(found[2], DTensor):
            yield Share(placed, *found)
        elif found and (master := fsdp.local(found[2])).numel():
            owned = fsdp.owned_slice(found[2])
            yield Shard(placed, *found[:2], master, owned, sharded=found[2])
        for optimizer in filter(_is_distributed, optimizers):
            if parameter in optimizer.model_param_gbuf_map:
                owned = optimizer._get_model_param_range_map(parameter)["param"]
                index, order = optimizer.model_param_group_index_map[parameter]
                group = inner_of(optimizer).param_groups[index]
                master = group["params"][order]
                yield Share(placed, optimizer, group, master, slice(owned.start, owned.end))


def leaves_of(optimizer: Any) -> Iterator[Any]:
    if hasattr(optimizer, "chained_optimizers"):
        for link in optimizer.chained_optimizers:
            yield from leaves_of(link)
    elif optimizer is not None and not getattr(optimizer, "is_stub_optimizer", False):
        if not all(hasattr(inner_of(optimizer), name) for name in ("param_groups", "state")):
            raise LossgapError(
                f"lossgap does not know the optimizer {type(optimizer).__name__}: it is neither "
                "one of torch's, with groups and state, nor a wrapper or a chain of those"
            )
        yield optimizer


def inner_of(optimizer: Any) -> Any:
    """Megatron's optimizers wrap one of torch's, which a user's own loop may use bare."""
    return getattr(optimizer, "optimizer", optimizer)


def gathers_late(optimizer: Any) -> bool:
    return _is_distributed(optimizer) and bool(optimizer.ddp_config.overlap_param_gather)


def is_stateless(optimizer: Any) -> bool:
    """Plain SGD, of whichever library."""
    inner = inner_of(optimizer)
    return "SGD" in type(inner).__name__ and not any(g["momentum"] for g in inner.param_groups)


def is_plain(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)


def _is_distributed(optimizer: Any) -> bool:
    return hasattr(optimizer, "model_param_gbuf_map")
