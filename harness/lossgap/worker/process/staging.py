"""Collectives through the host's memory, for ranks that share a GPU.

A kernel of NCCL's spins away its time slice as it waits for its peer, and so slows every rank on
that GPU. Megatron keeps its NCCL groups; each gets a gloo twin, which serves the calls that it can.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.distributed import PrefixStore, ProcessGroup, ProcessGroupGloo, ReduceOp

from lossgap.worker.cpu.redirect import with_uneven_shares

# The methods of a group, as various releases of torch name them. Each fills its first argument.
_IN_PLACE = ("allreduce", "allreduce_coalesced", "broadcast")
_POINT_TO_POINT = ("send", "recv")
_WITH_AN_INPUT = (
    *("allgather", "_allgather_base", "allgather_into_tensor_coalesced", "alltoall_base"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_tensor_coalesced"),
    *("all_gather_single", "all_gather_single_coalesced", "all_to_all_single"),
    *("gather", "scatter"),
    *("reduce_scatter_single", "reduce_scatter_single_coalesced"),
)
_REDUCTIONS = [ReduceOp.SUM, ReduceOp.MAX, ReduceOp.MIN]
# Some earlier releases of gloo lack it.
_REDUCTIONS += [ReduceOp.AVG] if torch.__version__ >= "2.11" else []
# A layer's graph may hold collectives of these groups, and NCCL cannot start within a capture.
_WITHIN_LAYERS = ("TENSOR", "CONTEXT", "EXPERT_MODEL", "GTP")
# About two milliseconds, in which Python launches some hundred kernels.
_LAG_CYCLES = 3_000_000


@contextmanager
def staged_collectives(*, graphed: bool) -> Iterator[None]:
    staging = _Staging(graphed)
    replacements: dict[str, Any] = with_uneven_shares() | {"batch_isend_irecv": _one_by_one}
    with ExitStack() as patches:
        for name in (*_IN_PLACE, *_POINT_TO_POINT, *_WITH_AN_INPUT):
            if hasattr(ProcessGroup, name):
                patches.enter_context(mock.patch.object(ProcessGroup, name, staging.method(name)))
        patches.enter_context(mock.patch.object(ProcessGroup, "barrier", _barrier))
        patches.enter_context(mock.patch.multiple(torch.distributed, **replacements))
        yield


class _Work:
    """The result reaches the device only once it is waited for, so a missing wait shows."""

    def __init__(self, works: list[Any], copies: list[tuple[Any, Any]], graphed: bool) -> None:
        self._works, self._copies, self._graphed = works, copies, graphed
        self._arrived: Any = None

    def wait(self, *_: Any) -> bool:
        if works := self._works:
            self._works = []
            for work in works:
                work.wait()
            self._deliver()
        elif self._arrived:
            torch.cuda.current_stream().wait_event(self._arrived)
        return True

    is_completed = wait

    def _deliver(self) -> None:
        stream, copies = torch.cuda.current_stream(), self._copies
        # A capture changes the stream for good, and cannot wait for an earlier event.
        if not self._graphed and stream.cuda_stream != torch.cuda.default_stream().cuda_stream:
            # It arrives late on a side stream, so that a missing wait for that stream shows too.
            copies = [(tensor, copy.to(tensor.device)) for tensor, copy in copies]
            torch.cuda._sleep(_LAG_CYCLES)
        for tensor, copy in copies:
            tensor.copy_(copy, non_blocking=True)
        self._arrived = None if self._graphed else stream.record_event()


class _Staging:
    def __init__(self, graphed: bool) -> None:
        self._graphed = graphed
        self._last: dict[str, _Work] = {}

    def method(self, name: str) -> Callable[..., Any]:
        usual = getattr(ProcessGroup, name)

        def call(group: Any, first: Any, *rest: Any, **options: Any) -> Any:
            paired = name in _POINT_TO_POINT
            # NCCL runs a group's collectives in order, and Megatron may count on that.
            if not paired and (earlier := self._last.pop(group.group_name, None)):
                earlier.wait()
            tensors = _tensors_in([first, *rest])
            captured = self._graphed and any(word in group.group_desc for word in _WITHIN_LAYERS)
            if captured or not _suits_gloo(tensors, [*rest, *options.values()]):
                return usual(group, first, *rest, **options)
            read = name in (*_IN_PLACE, "send")
            filled = _mapped(_on_host if read else _empty_on_host, first)
            arguments = [filled, *_mapped(_on_host, [*rest])]
            calls = _each_apart(arguments) if name.endswith("coalesced") else [arguments]
            works = [usual(_twin(group), *each, **options) for each in calls]
            # Like NCCL, it writes to the memory that the tensor has now, and unknown to autograd.
            targets = [] if name == "send" else [each.data for each in _tensors_in(first)]
            staged = _Work(works, [*zip(targets, _tensors_in(filled), strict=False)], self._graphed)
            if not paired:
                self._last[group.group_name] = staged
            return staged

        return call


@functools.cache
def _twin(group: Any) -> Any:
    """Made when it is first needed, by the group's own ranks."""
    where = (PrefixStore("staging", group.get_group_store()), group.rank(), group.size())
    twin: Any = ProcessGroup(*where)
    twin._set_default_backend(ProcessGroup.BackendType.GLOO)
    gloo = ProcessGroupGloo(*where)
    twin._register_backend(torch.device("cpu"), ProcessGroup.BackendType.GLOO, gloo)
    return twin


def _suits_gloo(tensors: list[Any], others: list[Any]) -> bool:
    device = torch.device(torch.cuda.current_device()).type
    plain = (torch.Tensor, torch.nn.Parameter)
    reductions = (each.reduceOp.op for each in others if hasattr(each, "reduceOp"))
    on_the_device = all(type(each) in plain and each.device.type == device for each in tensors)
    return on_the_device and all(each in _REDUCTIONS for each in reductions)


def _each_apart(arguments: list[Any]) -> list[list[Any]]:
    """Gloo would join the tensors, which may have several dtypes, in a buffer of one."""
    return [
        [[each[at]] if isinstance(each, list) else each for each in arguments]
        for at in range(len(arguments[0]))
    ]


def _barrier(group: Any, *_: Any, **__: Any) -> Any:
    return group.allreduce([torch.zeros(1, device=torch.cuda.current_device())])


def _one_by_one(p2p_op_list: list[Any]) -> list[Any]:
    return [each.op(each.tensor, each.peer, each.group, each.tag) for each in p2p_op_list]


def _on_host(tensor: Any) -> Any:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _empty_on_host(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [_mapped(change, each) for each in value]
    return change(value) if torch.is_tensor(value) else value


def _tensors_in(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, value)
    return found
