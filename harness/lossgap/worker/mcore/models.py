"""The model provider, for releases whose wheel has no builder of its own."""

import argparse
import functools
from typing import Any

from megatron.core.models.gpt import GPTModel, gpt_layer_specs
from megatron.core.transformer.spec_utils import import_module
from megatron.training import get_args
from megatron.training.arguments import core_transformer_config_from_args

from lossgap.patching import exists, lookup
from lossgap.worker.mcore.calling import call_with_known

_MODELS = "megatron.core.models"


def is_hybrid(args: argparse.Namespace) -> bool:
    return bool(_pattern(args))


def _pattern(args: argparse.Namespace) -> dict[str, str]:
    """Under the name that this release has for it."""
    names = (name for name in ("hybrid_layer_pattern", "hybrid_override_pattern") if name in args)
    name = next(names, "")
    return {name: pattern} if (pattern := getattr(args, name, None)) else {}


def embedding_ranks(pp_ranks: list[int]) -> list[int]:
    """The stages that hold the embedding. Megatron leaves it to the script to count MTP's."""
    args = get_args()
    holders = {pp_ranks[0]}
    if not args.untie_embeddings_and_output_weights:
        holders.add(pp_ranks[-1])
    if getattr(args, "mtp_num_layers", None):
        anchor = "megatron.core.transformer.multi_token_prediction:get_mtp_ranks"
        config = core_transformer_config_from_args(args)
        holders.update(lookup(anchor)(pp_ranks, config) if exists(anchor) else pp_ranks[-1:])
    return sorted(holders)


def provide_model(
    pre_process: bool = True,
    post_process: bool = True,
    vp_stage: int | None = None,
    config: Any = None,
    pg_collection: Any = None,
) -> Any:
    args = get_args()
    config = config or core_transformer_config_from_args(args)
    common = {
        "vocab_size": _padded_vocabulary(args),
        "max_sequence_length": args.max_position_embeddings,
        "pre_process": pre_process,
        "post_process": post_process,
        "vp_stage": vp_stage,
        "pg_collection": pg_collection,
        "fp16_lm_cross_entropy": args.fp16_lm_cross_entropy,
        "share_embeddings_and_output_weights": not args.untie_embeddings_and_output_weights,
        "position_embedding_type": args.position_embedding_type,
        "rotary_percent": args.rotary_percent,
        "rotary_base": args.rotary_base,
    }
    if is_hybrid(args):
        return _hybrid(args, config, common)
    return _gpt(args, config, common)


def _padded_vocabulary(args: argparse.Namespace) -> int:
    multiple = args.make_vocab_size_divisible_by * args.tensor_model_parallel_size
    padded: int | None = getattr(args, "padded_vocab_size", None)
    return padded or -(-args.vocab_size // multiple) * multiple


def _hybrid(args: argparse.Namespace, config: Any, common: dict[str, Any]) -> Any:
    model = lookup(f"{_MODELS}.hybrid.hybrid_model:HybridModel", f"{_MODELS}.mamba:MambaModel")
    stack = lookup(
        f"{_MODELS}.hybrid.hybrid_layer_specs:hybrid_stack_spec",
        f"{_MODELS}.mamba.mamba_layer_specs:mamba_stack_spec",
    )
    spec = import_module(args.spec) if args.spec else stack
    return call_with_known(functools.partial(model, config, spec), **_pattern(args), **common)


def _gpt(args: argparse.Namespace, config: Any, common: dict[str, Any]) -> Any:
    use_te = args.transformer_impl == "transformer_engine"
    stage = common["vp_stage"]
    options = {
        "config": config,
        "use_transformer_engine": use_te,
        "normalization": args.normalization,
        "qk_l2_norm": getattr(args, "qk_l2_norm", False),
    }
    if args.spec:
        block = import_module(args.spec)
    elif getattr(args, "experimental_attention_variant", None):
        block = lookup(
            f"{_MODELS}.gpt.experimental_attention_variant_module_specs:"
            "get_transformer_block_with_experimental_attention_variant_spec"
        )(config=config, vp_stage=stage)
    else:
        block = call_with_known(
            gpt_layer_specs.get_gpt_decoder_block_spec, vp_stage=stage, **options
        )
    mtp = None
    if getattr(args, "mtp_num_layers", None):
        # A stage may have no layer of its own for MTP to copy.
        layers = getattr(gpt_layer_specs, "get_gpt_decoder_layer_specs", None)
        last = call_with_known(layers, **options)[-1] if layers else block
        mtp = call_with_known(
            gpt_layer_specs.get_gpt_mtp_block_spec, spec=last, vp_stage=stage, **options
        )
    return call_with_known(
        GPTModel,
        config=config,
        transformer_layer_spec=block,
        mtp_block_spec=mtp,
        rope_scaling=args.use_rope_scaling,
        rope_scaling_factor=getattr(args, "rope_scaling_factor", 8.0),
        seq_len_interpolation_factor=args.rotary_seq_len_interpolation_factor,
        **common,
    )
