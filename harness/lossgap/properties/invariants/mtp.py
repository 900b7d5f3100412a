"""Multi-token prediction. `losses` and `masks` are [microbatch][token]."""

import math

from lossgap.properties.invariants import Breaches


def mask_at(depth: int, mask: list[int]) -> list[int]:
    """Depth 0 predicts one token further than the model itself."""
    return (mask[depth + 1 :] + [0] * len(mask))[: len(mask)]


def log_is_mean_of_microbatch_means(
    losses: list[list[float]], masks: list[list[int]], logged: list[float]
) -> Breaches:
    for depth, found in enumerate(logged):
        shifted = [mask_at(depth, mask) for mask in masks]
        means = [
            sum(loss * m for loss, m in zip(row, mask, strict=True)) / max(1, sum(mask))
            for row, mask in zip(losses, shifted, strict=True)
        ]
        if not math.isclose(found, sum(means) / len(means), rel_tol=1e-5):
            yield depth, f"depth {depth} logs {found} for microbatches whose means are {means}"


def tokens_share_the_loss_evenly(
    masks: list[list[int]], per_token: bool, weights: list[list[list[float]]]
) -> Breaches:
    # A per-token loss is divided by the main loss's tokens later, so here it is scaled up by them.
    for index, (mask, depths) in enumerate(zip(masks, weights, strict=True)):
        for depth, found in enumerate(depths):
            shifted = mask_at(depth, mask)
            total = 0.5 / len(depths) * (sum(mask) if per_token else 1)
            expected = [total * m / max(1, sum(shifted)) for m in shifted]
            if not math.dist(found, expected) < 1e-5:
                yield index, f"microbatch {index}, depth {depth}: weights {found}, not {expected}"
