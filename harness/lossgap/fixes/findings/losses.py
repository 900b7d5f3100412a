"""Fixes for findings in the loss over a split vocabulary."""

from collections.abc import Callable
from typing import Any

from lossgap.fixes.model import Fix
from lossgap.patching import Around

_LANGUAGE_MODULE = "megatron.core.models.common.language_module.language_module:LanguageModule"
_CROSS_ENTROPY = "megatron.core.ops.loss.cross_entropy:vocab_parallel_cross_entropy"


def split_gathered_logits(loss: Callable[..., Any], model: Any, logits: Any) -> Any:
    from megatron.core.tensor_parallel import scatter_to_tensor_model_parallel_region as scatter

    gathered = logits.size(-1) == model.vocab_size
    return loss(logits=scatter(logits, model.tp_group)) if gathered else loss()


def smooth_over_the_vocabulary(
    loss: Callable[..., Any], vocab_parallel_logits: Any, label_smoothing: float, tp_group: Any
) -> Any:
    from megatron.core.tensor_parallel import gather_from_tensor_model_parallel_region as gather

    if not label_smoothing:
        return loss()
    log_probs = gather(vocab_parallel_logits, tp_group).float().log_softmax(-1)
    share = label_smoothing * log_probs.size(-1) / (log_probs.size(-1) - 1)
    # The loss overwrites its logits.
    plain = loss(vocab_parallel_logits=vocab_parallel_logits.clone(), label_smoothing=0.0)
    return (1 - share) * plain - share * log_probs.mean(-1)


FIXES = [
    Fix(
        name="gathered-logits-loss",
        upstream="NVIDIA/Megatron-LM#7452",
        on=[Around(f"{_LANGUAGE_MODULE}.compute_language_model_loss", split_gathered_logits)],
        proposed=True,
    ),
    Fix(
        name="label-smoothing-tensor-parallel",
        upstream="NVIDIA/Megatron-LM#737",
        on=[Around(_CROSS_ENTROPY, smooth_over_the_vocabulary)],
        proposed=True,
    ),
]
