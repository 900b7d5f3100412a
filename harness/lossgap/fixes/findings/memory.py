"""Fixes for findings in the buffers of CUDA graphs and of activation offloading."""

from collections.abc import Callable
from typing import Any

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.model import Fix
from lossgap.patching import Around

_ROTARY = "megatron.core.models.common.embeddings.rotary_pos_embedding:RotaryEmbedding"
_RUNNER = "megatron.core.transformer.cuda_graphs:_CudaGraphRunner"
_CHUNK = (
    "megatron.core.activation_policy.offload.fine_grained_activation_offload:ChunkOffloadHandler"
)


def give_the_pipeline_a_copy(replay: Callable[[], Any], runner: Any) -> Any:
    import torch

    outputs = replay()
    if not (runner.is_last_layer and runner.deallocate_pipeline_outputs):
        return outputs
    return tuple(each.clone() if torch.is_tensor(each) else each for each in outputs)


def give_each_pass_its_own(embed: Callable[[], Any]) -> Any:
    # Graphs count the uses of a tensor, and the cached one serves every microbatch.
    return embed().clone()


def finish_with_the_last_group(_: Callable[[], bool], chunk: Any, name: str) -> bool:
    left = chunk.offload_groups[chunk._offloaded_group_index :]
    return chunk.find_group_with_name(left, name) is None


_COPYING = Around(f"{_RUNNER}.replay_graph_capture", give_the_pipeline_a_copy)

FIXES = [
    Fix(name="cudagraph-pipeline-output", upstream=UNREPORTED, on=[_COPYING], proposed=True),
    Fix(
        name="cudagraph-pipeline-rope",
        upstream=UNREPORTED,
        on=[Around(f"{_ROTARY}.forward", give_each_pass_its_own), _COPYING],
        proposed=True,
    ),
    Fix(
        name="offloading-single-layer",
        upstream=UNREPORTED,
        on=[Around(f"{_CHUNK}.finish_all_groups", finish_with_the_last_group)],
        proposed=True,
    ),
]
