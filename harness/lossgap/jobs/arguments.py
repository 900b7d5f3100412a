"""The keys of a job's `arguments`: `OWNER.argument`, where the owner is a class or a function."""

from lossgap.errors import BadInput, nearest

LABEL_SMOOTHING = "vocab_parallel_cross_entropy.label_smoothing"

# Any other owner is written `module:name`.
_MODULES = {
    "GPTModel": "megatron.core.models.gpt",
    "TransformerConfig": "megatron.core.transformer",
    "DistributedDataParallel": "megatron.core.distributed",
    "DistributedDataParallelConfig": "megatron.core.distributed",
    "OptimizerConfig": "megatron.core.optimizer",
    "vocab_parallel_cross_entropy": "megatron.core.tensor_parallel",
}


def anchor_of(key: str) -> tuple[str, str]:
    """The owner, as `Around` names it, and the argument."""
    owner, _, argument = key.rpartition(".")
    if not owner or not argument.isidentifier():
        raise BadInput(f"{key}: expected OWNER.argument, such as GPTModel.parallel_output")
    if ":" in owner:
        return owner, argument
    if (name := owner.partition(".")[0]) not in _MODULES:
        raise BadInput(f"{key}: write '{name}' as module:{name}. {nearest(name, _MODULES)}")
    return f"{_MODULES[name]}:{owner}", argument
