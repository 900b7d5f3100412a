"""Gradient accumulation fusion without Apex, which only Megatron's own linear layers need."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from lossgap.patching import Around


def fusion_in_te_layers_alone() -> list[Around]:
    """Among Transformer Engine's layers, the output layer is usually the only plain one."""
    from megatron.core.tensor_parallel import layers

    available = "_grad_accum_fusion_available"

    def build_unfused(build: Callable[[], None], linear: Any) -> None:
        with mock.patch.object(layers, available, True):
            build()
        linear.gradient_accumulation_fusion = False

    kinds = () if getattr(layers, available, True) else ("Column", "Row")
    return [Around(f"{layers.__name__}:{k}ParallelLinear.__init__", build_unfused) for k in kinds]
