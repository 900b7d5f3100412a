"""Fixes for findings in saving and loading."""

from collections.abc import Callable
from typing import Any

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.model import Fix
from lossgap.patching import Around

_LANGUAGE_MODULE = "megatron.core.models.common.language_module.language_module:LanguageModule"


def name_the_expert_shard(name: Callable[[], str], return_base_dir: bool) -> str:
    import os

    from megatron.core import parallel_state

    if return_base_dir or not parallel_state.model_parallel_is_initialized():
        return name()
    # Shards that the tensor-parallel rank already tells apart keep their names.
    rank = parallel_state.get_expert_tensor_parallel_rank()
    if rank < parallel_state.get_tensor_model_parallel_world_size():
        return name()
    folder, file = os.path.split(name())
    return os.path.join(f"{folder}_etp{rank:02d}", file)


def drop_the_unused_output_weight(set_up: Callable[[], None], model: Any) -> None:
    borrows = model.share_embeddings_and_output_weights and getattr(model, "mtp_process", False)
    if borrows and model.post_process:
        model.output_layer.weight = None
    set_up()


def restore_the_norms(load: Callable[[], Any]) -> Any:
    loaded = load()
    if isinstance(loaded, tuple):
        args, saved = loaded
        for name in ("layernorm_epsilon", "norm_epsilon", "qk_layernorm"):
            if hasattr(saved, name):
                setattr(args, name, getattr(saved, name))
    return loaded


def give_sgd_a_state(build: Callable[..., None], config: Any, init_state_fn: Any) -> None:
    def make_momenta(optimizer: Any, _config: Any = None) -> None:
        for group in optimizer.param_groups:
            for weight in group["params"] if group["momentum"] else ():
                optimizer.state[weight].setdefault(
                    "momentum_buffer", weight.new_zeros(weight.shape)
                )

    build(init_state_fn=make_momenta if config.optimizer == "sgd" else init_state_fn)


FIXES = [
    Fix(
        name="sgd-resume",
        upstream=UNREPORTED,
        on=[
            Around("megatron.core.optimizer.optimizer:MegatronOptimizer.__init__", give_sgd_a_state)
        ],
        proposed=True,
    ),
    Fix(
        name="checkpoint-args",
        upstream=UNREPORTED,
        on=[Around("megatron.training.checkpointing:load_args_from_checkpoint", restore_the_norms)],
        proposed=True,
    ),
    Fix(
        name="legacy-checkpoint-expert-shards",
        upstream="NVIDIA/Megatron-LM#1719",
        on=[Around("megatron.training.checkpointing:get_checkpoint_name", name_the_expert_shard)],
        proposed=True,
    ),
    Fix(
        name="tied-mtp-pipeline",
        upstream="NVIDIA/Megatron-LM#7577",
        on=[
            Around(
                f"{_LANGUAGE_MODULE}.setup_embeddings_and_output_layer",
                drop_the_unused_output_weight,
            )
        ],
        proposed=True,
    ),
]
