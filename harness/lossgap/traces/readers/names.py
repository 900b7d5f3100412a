"""What the same metric is called by Megatron, its forks and the trainers built on it."""

import re
from collections.abc import Iterable

from lossgap.errors import BadInput, nearest
from lossgap.traces.curves import METRICS
from lossgap.traces.schema import GRAD_NORM, LEARNING_RATE, LOSS

_FOLDERS = ("", "train", "training", "actor")


def squeezed(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


# For each metric its names, the most telling first.
_NAMES = {metric: [squeezed(metric)] for metric in METRICS}
_NAMES[LOSS] += ["lmlosstraininglmloss", "reducedtrainloss", "loss"]
_NAMES[GRAD_NORM] += ["gradnormgradnorm", "gradientnorm"]
_NAMES[LEARNING_RATE] += ["learningratelearningrate", "lr"]
_MEANINGS = {
    folder + name: (metric, (rank, place))
    for metric, names in _NAMES.items()
    for rank, name in enumerate(names)
    for place, folder in enumerate(_FOLDERS)
}


def metric_called(name: str) -> str | None:
    meaning = _MEANINGS.get(squeezed(name))
    return meaning[0] if meaning else None


def choose(names: Iterable[str], loss: str | None, where: str) -> dict[str, str]:
    """For each metric, the name that holds it. A file without a loss is refused."""
    names = list(names)
    known = sorted((_MEANINGS[squeezed(n)], n) for n in names if squeezed(n) in _MEANINGS)
    chosen = {metric: name for (metric, _), name in reversed(known)}
    if loss in names:
        chosen[LOSS] = loss
    if LOSS not in chosen:
        hint = nearest(loss, names) if loss else f"It has: {', '.join(names[:12])[:400]}."
        raise BadInput(f"{where}: no training loss found; name it with --loss. {hint}")
    return chosen
