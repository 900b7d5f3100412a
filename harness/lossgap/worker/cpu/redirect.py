"""Real Megatron on a CPU: its CUDA calls are redirected, and none of its arithmetic is replaced.

Streams and events do nothing here, so whatever depends on them has to run on a GPU.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

_CPU = torch.device("cpu")
_FACTORIES = (
    *("arange", "as_tensor", "eye", "linspace", "rand", "randint", "randn", "randperm", "tensor"),
    *(name + like for name in ("empty", "full", "ones", "zeros") for like in ("", "_like")),
)
_MEMORY_FIGURES = (
    *(f"{peak}memory_{kind}" for peak in ("", "max_") for kind in ("allocated", "reserved")),
    "device_memory_used",
)
_NO_OPS = ("synchronize", "set_device", "set_stream", "empty_cache", "reset_peak_memory_stats")


class _Immediate:
    """A stream or an event on a device where everything has already happened."""

    cuda_stream = 0

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __enter__(self) -> None: ...

    def __exit__(self, *_: Any) -> None: ...

    def _done(self, *_: Any, **__: Any) -> "_Immediate":
        return self

    wait = wait_stream = wait_event = record = record_event = synchronize = query = _done

    def elapsed_time(self, _: Any) -> float:
        return 0.0


class _DeviceType(type):
    """Makes `torch.device("cuda", index)` the CPU, and keeps `isinstance` working."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type(_CPU))

    def __call__(cls, kind: Any = "cpu", index: Any = None, **named: Any) -> Any:
        return type(_CPU)(_on_cpu(named.get("type", kind)))

    def __or__(cls, other: Any) -> Any:
        return type(_CPU) | other

    def __ror__(cls, other: Any) -> Any:
        return other | type(_CPU)


def redirect_cuda_to_cpu() -> None:
    """Call once Megatron is imported: its imports must see that there is no CUDA."""
    _redirect_runtime()
    _redirect_tensors()
    _redirect_random_state()
    _adapt_collectives()
    vars(torch.distributed).update(with_uneven_shares())
    _rule_out_te_classes()


def _on_cpu(device: Any) -> Any:
    return _CPU if type(device) is int or str(device).startswith("cuda") else device


def _nothing(*_: Any, **__: Any) -> None: ...


def _redirect_runtime() -> None:
    cuda = vars(torch.cuda)
    cuda.update(dict.fromkeys(_NO_OPS, _nothing))
    cuda.update(dict.fromkeys(_MEMORY_FIGURES, lambda *_, **__: 0))
    cuda.update(dict.fromkeys(("Stream", "Event", "current_stream", "default_stream"), _Immediate))
    properties = SimpleNamespace(name="cpu", major=8, minor=0, total_memory=1)
    cuda.update(
        current_device=lambda: "cpu",
        device_count=lambda: 1,
        # A CUDA build of torch would go by that count.
        is_available=lambda: False,
        stream=lambda _: nullcontext(),
        is_current_stream_capturing=lambda: False,
        get_device_properties=lambda *_: properties,
        get_device_capability=lambda *_: (properties.major, properties.minor),
        mem_get_info=lambda *_: (1, 1),
        FloatTensor=torch.FloatTensor,
        LongTensor=torch.LongTensor,
    )
    vars(torch.cuda.nvtx).update(range_push=_nothing, range_pop=_nothing)


def _placed_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def placed(*args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)

    return placed


def _redirect_tensors() -> None:
    vars(torch).update({name: _placed_on_cpu(getattr(torch, name)) for name in _FACTORIES})
    vars(torch)["device"] = _DeviceType("device", (), {})
    move, type_name = _placed_on_cpu(torch.Tensor.to), torch.Tensor.type

    def to(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if args and not isinstance(args[0], torch.Tensor):
            args = (_on_cpu(args[0]), *args[1:])
        return move(tensor, *args, **kwargs)

    def cuda_type(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        # Megatron sorts parameters by comparing this name with CUDA's.
        found = type_name(tensor, *args, **kwargs)
        return found.replace("torch.", "torch.cuda.") if isinstance(found, str) else found

    torch.Tensor.to = to
    torch.Tensor.type = cuda_type
    torch.Tensor.cuda = torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor
    torch.Tensor.record_stream = _nothing


def _redirect_random_state() -> None:
    def get_state(*_: Any, **__: Any) -> Any:
        return torch.get_rng_state()

    def set_state(state: Any, *_: Any, **__: Any) -> None:
        torch.set_rng_state(state)

    vars(torch.cuda).update(
        get_rng_state=get_state,
        set_rng_state=set_state,
        manual_seed=torch.default_generator.manual_seed,
        manual_seed_all=_nothing,
    )
    tracker = sys.modules["megatron.core.tensor_parallel.random"]
    # Megatron's own setter waits for CUDA to start, and so would do nothing: this one must exist.
    mock.patch.object(tracker, "_set_cuda_rng_state", set_state).start()
    # Its getter raises without CUDA. Checkouts before February 2025 use torch's.
    if hasattr(tracker, "_get_cuda_rng_state"):
        mock.patch.object(tracker, "_get_cuda_rng_state", get_state).start()


def _adapt_collectives() -> None:
    exchange = torch.distributed.all_to_all_single

    @functools.wraps(exchange)
    def all_to_all_single(*args: Any, **kwargs: Any) -> Any:
        # On a GPU, Megatron turns the split sizes into arrays as it copies them to the host.
        for sizes in ("output_split_sizes", "input_split_sizes"):
            if hasattr(kwargs.get(sizes), "tolist"):
                kwargs[sizes] = kwargs[sizes].tolist()
        return exchange(*args, **kwargs)

    torch.distributed.all_to_all_single = all_to_all_single


def with_uneven_shares() -> dict[str, Any]:
    """NCCL gathers and scatters parts of different lengths, and gloo does not."""
    gather, scatter = torch.distributed.all_gather, torch.distributed.reduce_scatter

    def uneven(parts: list[Any]) -> bool:
        return len({part.shape for part in parts}) > 1

    def all_gather(tensor_list: list[Any], tensor: Any, group: Any = None, **options: Any) -> Any:
        if not uneven(tensor_list):
            return gather(tensor_list, tensor, group, **options)
        tensor_list[torch.distributed.get_rank(group)].copy_(tensor.detach())
        for source, part in enumerate(tensor_list):
            torch.distributed.broadcast(part, group=group, group_src=source)

    def reduce_scatter(output: Any, input_list: list[Any], **options: Any) -> Any:
        if not uneven(input_list):
            return scatter(output, input_list, **options)
        total = torch.cat(input_list).detach()
        torch.distributed.all_reduce(total, **options)
        shares = total.split([len(part) for part in input_list])
        output.copy_(shares[torch.distributed.get_rank(options.get("group"))])

    return {"all_gather": all_gather, "reduce_scatter": reduce_scatter}


def _rule_out_te_classes() -> None:
    # Without Transformer Engine their classes are stand-ins, on which `isinstance` fails.
    # A release that renames one of these shows that failure again.
    stand_ins: dict[str, dict[str, Any]] = {
        "multi_token_prediction": {"is_inference_column_parallel_linear": lambda _: False},
        "multi_latent_attention": {"QuantizedTensor": ()},
        # The router of 0.16 names this even where it could not be imported.
        "moe.moe_utils": {"te_general_gemm": None},
    }
    for name, members in stand_ins.items():
        if module := sys.modules.get(f"megatron.core.transformer.{name}"):
            vars(module).update(members)
