"""Fixes for findings in which a tensor is not reduced or split over the ranks that share it."""

from collections.abc import Callable
from typing import Any

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.model import Fix
from lossgap.patching import Around

_EMBEDDING_GRADS = "megatron.core.distributed.finalize_model_grads:_allreduce_word_embedding_grads"
_MLA = "megatron.core.transformer.multi_latent_attention:MLASelfAttention"


def add_up_local_embeddings(all_reduce: Callable[[], None], model: list[Any]) -> None:
    from megatron.core.utils import unwrap_model

    chunks = unwrap_model(model)
    copies = [
        chunk.shared_embedding_or_output_weight().main_grad
        for chunk in chunks
        if chunk.pre_process
        or getattr(chunk, "mtp_process", False)
        or (chunk.post_process and chunk.share_embeddings_and_output_weights)
    ]
    if len(copies) < 2:
        return all_reduce()
    # The one that Megatron reduces over the stages.
    reduced = copies.pop(0 if chunks[0].pre_process else -1)
    reduced += sum(copies)
    all_reduce()
    for copy in copies:
        copy.copy_(reduced)


def sum_the_rotary_gradient(project: Callable[[], Any], attention: Any) -> Any:
    import torch
    from megatron.core import tensor_parallel

    query, key_value = project()
    config, group = attention.config, attention.tp_group
    widths = [config.kv_lora_rank, config.qk_pos_emb_head_dim]
    if key_value.size(-1) != sum(widths):
        key_value = tensor_parallel.gather_from_tensor_model_parallel_region(key_value, group)
        if config.sequence_parallel:
            key_value = tensor_parallel.scatter_to_sequence_parallel_region(key_value, group)
    if config.sequence_parallel:
        # Megatron gathers the rotary part along the sequence, which sums its gradient.
        return query, key_value
    latent, rotary = key_value.split(widths, dim=-1)
    rotary = tensor_parallel.copy_to_tensor_model_parallel_region(rotary, group)
    return query, torch.cat([latent, rotary], dim=-1)


def scatter_on_later_stages(preprocess: Callable[..., Any], model: Any, padding_mask: Any) -> Any:
    if model.pre_process or padding_mask is None or not model.config.sequence_parallel:
        return preprocess()
    group = model.pg_collection.tp
    return preprocess(padding_mask=padding_mask.chunk(group.size(), 1)[group.rank()].contiguous())


FIXES = [
    Fix(
        name="mtp-own-stage",
        upstream=UNREPORTED,
        on=[Around(_EMBEDDING_GRADS, add_up_local_embeddings)],
        proposed=True,
    ),
    Fix(
        name="mla-tensor-parallel",
        upstream="NVIDIA/Megatron-LM#1699",
        on=[Around(f"{_MLA}._qkv_down_projection", sum_the_rotary_gradient)],
        proposed=True,
    ),
    Fix(
        name="padding-mask-later-stages",
        upstream="NVIDIA/Megatron-LM#5088",
        on=[Around("megatron.core.models.gpt:GPTModel._preprocess", scatter_on_later_stages)],
        proposed=True,
    ),
]
