"""Fixes for findings within one layer on one rank."""

from collections.abc import Callable
from typing import Any

from lossgap.fixes.findings import UNREPORTED
from lossgap.fixes.model import Fix
from lossgap.patching import Around

_QUICK_GEGLU = "megatron.core.fusions.fused_bias_geglu:weighted_bias_quick_geglu_impl"
_ROW_PARALLEL = "megatron.core.tensor_parallel.layers:RowParallelLinear.forward"
_POST_PROCESS = "megatron.core.models.common.utils:PostProcessNode.forward_impl"
_STATIC_INPUTS = (
    "megatron.core.extensions.te_cuda_graphs:TECudaGraphMixin.get_layer_static_inputs",
    "megatron.core.transformer.module:GraphableMegatronModule.get_layer_static_inputs",
)


def add_the_bias_first(
    activate: Callable[..., Any], input: Any, bias: Any, clamp_value: float | None
) -> Any:
    if bias is None or clamp_value is None:
        return activate()
    return activate(input=input + bias, bias=None)


def leave_the_view_alone(forward: Callable[[], Any], linear: Any) -> Any:
    # The addition is no function that could be wrapped. On a copy, it is out of place.
    output, bias = forward()
    return (output.clone() if linear.is_expert and bias is not None else output), bias


def in_the_models_dtype(static_inputs: Callable[[], Any], layer: Any) -> Any:
    inputs = static_inputs()
    hidden_states = inputs["hidden_states"].detach().to(layer.config.params_dtype)
    return inputs | {"hidden_states": hidden_states.requires_grad_()}


def return_copies_of_parameters(checkpoint: Callable[..., Any], function: Any) -> Any:
    import torch

    def copying(*args: Any) -> Any:
        outputs = function(*args)
        if not isinstance(outputs, tuple):
            return outputs
        return tuple(x.clone() if isinstance(x, torch.nn.Parameter) else x for x in outputs)

    return checkpoint(function=copying)


def norm_after_a_dense_layer(finish: Callable[..., Any], node: Any, hidden_states: Any) -> Any:
    decoder = node.model.decoder
    dense = len(decoder.layers) and not hasattr(decoder.layers[-1].mlp, "router")
    if dense and not node.model.config.mtp_num_layers:
        return finish(hidden_states=decoder.final_layernorm(hidden_states))
    return finish()


FIXES = [
    Fix(
        name="expert-overlap-dense-last-layer",
        upstream=UNREPORTED,
        on=[Around(_POST_PROCESS, norm_after_a_dense_layer)],
        proposed=True,
    ),
    Fix(
        name="recompute-mlp-bias",
        upstream=UNREPORTED,
        on=[
            Around(
                "megatron.core.activation_policy.recompute.checkpointing:checkpoint",
                return_copies_of_parameters,
            )
        ],
        proposed=True,
    ),
    Fix(
        name="quick-geglu-clamp-before-bias",
        upstream=UNREPORTED,
        on=[Around(_QUICK_GEGLU, add_the_bias_first)],
        proposed=True,
    ),
    Fix(
        name="expert-linear-bias-in-place",
        upstream=UNREPORTED,
        on=[Around(_ROW_PARALLEL, leave_the_view_alone)],
        proposed=True,
    ),
    Fix(
        name="te-cudagraph-fp32",
        upstream="NVIDIA/Megatron-LM#6508",
        on=[Around(_STATIC_INPUTS, in_the_models_dtype)],
        proposed=True,
    ),
]
