"""Where each of a rank's tensors lies in the whole model, from Megatron's checkpoint map."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.dist_checkpointing.dict_utils import nested_values
from megatron.core.dist_checkpointing.mapping import ShardedTensor, ShardedTensorFactory

from lossgap.worker.mcore.fsdp import as_if_unsharded
from lossgap.worker.mcore.own_groups import actual_groups
from lossgap.worker.record.pieces import Piece, Placed


@actual_groups()
def place_tensors(model: Any) -> tuple[list[Placed], list[Placed]]:
    """The parameters and the buffers of one model chunk, in the model's order."""
    with as_if_unsharded(model):
        return _place_tensors(model)


def _place_tensors(model: Any) -> tuple[list[Placed], list[Placed]]:
    metadata = {
        "non_homogeneous_layers": True,
        "dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True),
    }
    entries = {
        _storage_key(entry.data): entry
        for entry in nested_values(model.sharded_state_dict(metadata=metadata))
        if isinstance(entry, ShardedTensor | ShardedTensorFactory)
    }
    parameters: list[Placed] = []
    buffers: list[Placed] = []
    for path, module in global_modules(model):
        for placed, members in ((parameters, module._parameters), (buffers, module._buffers)):
            for attribute, tensor in members.items():
                if tensor is not None and tensor.numel():
                    entry = entries.get(_storage_key(tensor))
                    name = f"{path}.{attribute}".lstrip(".")
                    pieces = _pieces(entry, tensor) if entry else [_unsharded(name, tensor)]
                    placed.append(Placed(module, attribute, pieces))
    return parameters, buffers


def global_modules(model: Any) -> Iterator[tuple[str, Any]]:
    """`named_modules`, with layers numbered through the model instead of through the stage."""

    def renumber(match: re.Match[str]) -> str:
        layer = model.decoder.layers[int(match[1])]
        return f"decoder.layers.{layer.layer_number - 1}"

    for path, module in model.named_modules():
        yield re.sub(r"^decoder\.layers\.(\d+)", renumber, path), module


def _storage_key(tensor: Any) -> tuple[int, int]:
    # Quantised weights have no storage of their own to point to.
    return (tensor.data_ptr() or id(tensor), tensor.numel())


def _pieces(entry: Any, tensor: Any) -> list[Piece]:
    stand_in = torch.empty(tensor.shape, device="meta")
    if isinstance(entry, ShardedTensorFactory):
        built = dataclasses.replace(entry, data=stand_in).build()
        shards = [(shard, shard.data) for shard in nested_values(built)]
    else:
        shards = [(entry, stand_in.view(entry.data.shape))]
    return [
        Piece(
            name=shard.key,
            shape=tuple(shard.global_shape),
            offset=tuple(shard.global_offset),
            copy=shard.replica_id if isinstance(shard.replica_id, tuple) else (shard.replica_id,),
            size=tuple(view.shape),
            stride=view.stride(),
            start=view.storage_offset(),
        )
        for shard, view in shards
    ]


def _unsharded(name: str, tensor: Any) -> Piece:
    """Checkpoints leave out buffers such as the router's counts; each rank's is its own copy."""
    shape = tuple(tensor.shape)
    stride = torch.empty(shape, device="meta").stride()
    return Piece(name, shape, (0,) * len(shape), (torch.distributed.get_rank(),), shape, stride, 0)
