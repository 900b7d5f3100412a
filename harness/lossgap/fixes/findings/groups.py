"""Fixes for findings in which code asks `parallel_state`, and not the model's own groups."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.findings.parallelism import sum_the_rotary_gradient
from lossgap.fixes.model import Fix
from lossgap.patching import Around

_TRANSFORMER = "megatron.core.transformer"
_MLA = f"{_TRANSFORMER}.multi_latent_attention:MLASelfAttention"


def count_by_own_stage(count: Callable[[], int], config: Any, vp_stage: Any, pp_rank: Any) -> Any:
    layout = config.pipeline_model_parallel_layout
    return layout.get_num_layers_to_build(vp_stage=vp_stage, pp_rank=pp_rank) if layout else count()


def offset_by_own_stage(offset: Callable[[], int], config: Any, vp_stage: Any, pp_rank: Any) -> Any:
    layout = config.pipeline_model_parallel_layout
    return layout.get_layer_offset(vp_stage=vp_stage, pp_rank=pp_rank) if layout else offset()


def choose_specs_by_own_stage(build: Callable[[], Any], pg_collection: Any) -> Any:
    import functools

    from megatron.training.models import gpt

    own = functools.partial(gpt.get_gpt_decoder_block_spec, pp_rank=pg_collection.pp.rank())
    with mock.patch.object(gpt, "get_gpt_decoder_block_spec", own):
        return build()


def gather_over_own_group(project: Callable[[], Any], attention: Any) -> Any:
    import functools

    from megatron.core.transformer import multi_latent_attention as module

    names = ("gather_from_tensor_model_parallel_region", "scatter_to_sequence_parallel_region")
    own: Any = {n: functools.partial(getattr(module, n), group=attention.tp_group) for n in names}
    with mock.patch.multiple(module, **own):
        return project()


def shard_over_own_group(wrap: Callable[[], Any], pg_collection: Any) -> Any:
    import functools

    from megatron.core.distributed import TorchFullyShardedDataParallel as Wrapper

    own = functools.partialmethod(Wrapper.__init__, process_group=pg_collection.dp_cp)
    with mock.patch.object(Wrapper, "__init__", own):
        return wrap()


def scatter_over_own_group(preprocess: Callable[[], Any], model: Any) -> Any:
    import functools

    from megatron.core import tensor_parallel

    name = "scatter_to_sequence_parallel_region"
    own = functools.partial(getattr(tensor_parallel, name), group=model.pg_collection.tp)
    with mock.patch.object(tensor_parallel, name, own):
        return preprocess()


FIXES = [
    Fix(
        name="padding-mask-own-groups",
        upstream="NVIDIA/Megatron-LM#7452",
        on=[Around("megatron.core.models.gpt:GPTModel._preprocess", scatter_over_own_group)],
        proposed=True,
    ),
    Fix(
        name="pipeline-layout-own-groups",
        upstream=UNREPORTED,
        on=[
            Around(f"{_TRANSFORMER}.transformer_block:get_num_layers_to_build", count_by_own_stage),
            Around(
                f"{_TRANSFORMER}.transformer_layer:get_transformer_layer_offset",
                offset_by_own_stage,
            ),
        ],
        proposed=True,
    ),
    Fix(
        name="moe-layer-pattern-own-groups",
        upstream=UNREPORTED,
        on=[
            Around(
                "megatron.training.models.gpt:GPTModelBuilder.build_model",
                choose_specs_by_own_stage,
            )
        ],
        proposed=True,
    ),
    Fix(
        name="mla-own-groups",
        upstream=UNREPORTED,
        on=[
            Around(f"{_MLA}.get_query_key_value_tensors", gather_over_own_group),
            # Any job that shows this fault shows mla-tensor-parallel too.
            Around(f"{_MLA}._qkv_down_projection", sum_the_rotary_gradient),
        ],
        proposed=True,
    ),
    Fix(
        name="torch-fsdp2-own-groups",
        upstream=UNREPORTED,
        on=[Around("megatron.training.models.dist_utils:_ddp_wrap", shard_over_own_group)],
        proposed=True,
    ),
]
