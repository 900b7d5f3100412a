"""`loss: logits`: the model returns logits, and torch computes the loss, as RL trainers do."""

import torch
from megatron.core import tensor_parallel

from lossgap.worker.mcore.own_groups import actual_groups


def token_losses(
    logits: torch.Tensor, labels: torch.Tensor, vocabulary: int, smoothing: float
) -> torch.Tensor:
    if logits.shape[-1] < vocabulary:
        logits = _gathered(logits)
    # Megatron spreads the smoothing over the other tokens, and torch over all.
    spread = smoothing * vocabulary / (vocabulary - 1)
    return torch.nn.functional.cross_entropy(
        logits.float().flatten(0, 1), labels.flatten(), reduction="none", label_smoothing=spread
    )


@actual_groups()
def _gathered(logits: torch.Tensor) -> torch.Tensor:
    whole: torch.Tensor = tensor_parallel.gather_from_tensor_model_parallel_region(logits)
    return whole
