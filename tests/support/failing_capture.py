"""Run on a rank: a capture by Transformer Engine that fails, as in the review of #6021."""

from contextlib import suppress

import torch
from transformer_engine.pytorch import make_graphed_callables


def is_patched():
    """Transformer Engine replaces `__call__` on a module's class while it captures."""
    return "__call__" in vars(torch.nn.Linear)


def fail_then_look():
    layer = torch.nn.Linear(4, 4, device="cuda")
    layer.forward = lambda _: 1 / 0
    with suppress(ZeroDivisionError):
        make_graphed_callables(layer, (torch.ones(4, device="cuda"),))
    return is_patched()
