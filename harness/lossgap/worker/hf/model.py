"""A model of transformers, with what its layers and routers computed, and MTP on top."""

import copy
import sys
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import nn
from transformers.models.llama.modeling_llama import LlamaMLP

from lossgap.families import FAMILIES
from lossgap.families.matching import Blueprint, Model
from lossgap.families.planning import Recipe

# Where these are installed, transformers takes their kernels, which need a GPU.
sys.modules.update(dict.fromkeys(("causal_conv1d", "fla", "mamba_ssm")))  # type: ignore[arg-type]
# Looking a class up imports its module, which the warm parent then does once.
CLASSES = {name: getattr(transformers, family.model_class) for name, family in FAMILIES.items()}


@dataclass(frozen=True)
class Routing:
    """One call of one router. Both tensors are [batch, sequence, experts]."""

    router: Any
    logits: torch.Tensor
    chosen: torch.Tensor
    # 0 in the model itself, and k in the k-th step of MTP.
    depth: int


@dataclass
class Pass:
    # The model's own, and then those of each step of MTP.
    logits: list[torch.Tensor] = field(default_factory=list)
    activations: list[torch.Tensor] = field(default_factory=list)
    routings: list[Routing] = field(default_factory=list)


class MtpLayer(nn.Module):
    """Equations 21 to 23 of the DeepSeek-V3 report, with the embedding first as in its weights."""

    def __init__(self, layer: nn.Module, norm: nn.Module, hidden: int) -> None:
        super().__init__()
        self.enorm, self.hnorm, self.final_norm = (copy.deepcopy(norm) for _ in range(3))
        self.eh_proj = nn.Linear(2 * hidden, hidden, bias=False)
        self.layer = copy.deepcopy(layer)

    def forward(self, hidden: torch.Tensor, embedded: torch.Tensor, **context: Any) -> Any:
        joined = self.eh_proj(torch.cat([self.enorm(embedded), self.hnorm(hidden)], dim=-1))
        return self.final_norm(self.layer(joined, **context))


class WithSharedExpert(nn.Module):
    def __init__(self, routed: nn.Module, hidden: int, width: int, gated: bool) -> None:
        super().__init__()
        sizes = {"hidden_size": hidden, "intermediate_size": width, "num_attention_heads": 1}
        self.routed, self.shared_expert = routed, LlamaMLP(transformers.LlamaConfig(**sizes))
        self.shared_expert_gate = nn.Linear(hidden, 1, bias=False) if gated else None

    def forward(self, hidden: torch.Tensor) -> Any:
        gate = self.shared_expert_gate(hidden).sigmoid() if self.shared_expert_gate else 1
        return self.routed(hidden) + gate * self.shared_expert(hidden)


class Network(nn.Module):
    def __init__(self, blueprint: Blueprint, recipe: Recipe) -> None:
        super().__init__()
        self.lm = _build(blueprint.trunk)
        self.config, trunk = self.lm.config, self.lm.base_model
        self.layers = list(trunk.h if hasattr(trunk, "h") else trunk.layers)
        if blueprint.experts:
            self._graft(_build(blueprint.experts).base_model.layers[0].mlp, blueprint)
        self._adapt_latent_norms(blueprint.latent_norms)
        self._depths = recipe.mtp_num_layers
        distinct = min(self._depths, 1) if recipe.mtp_use_repeated_layer else self._depths
        self.mtp = nn.ModuleList(
            MtpLayer(self.layers[-1], trunk.norm, self.config.hidden_size) for _ in range(distinct)
        )
        self._pass, self._shape = Pass(), torch.Size()
        self._context: dict[str, Any] = {}
        for layer in self.layers:
            layer.register_forward_hook(self._layer_ran, with_kwargs=True)
        for router in filter(None, map(router_of, [*self.layers, *(m.layer for m in self.mtp)])):
            router.register_forward_hook(self._router_ran)

    def forward(self, tokens: torch.Tensor) -> Pass:
        self._pass, self._shape = Pass(), tokens.shape
        head, embed = self.lm.get_output_embeddings(), self.lm.get_input_embeddings()
        hidden = self.lm.base_model(input_ids=tokens, use_cache=False).last_hidden_state
        self._pass.logits.append(head(hidden))
        for depth in range(self._depths):
            tokens = ahead(tokens, 1)
            hidden = self.mtp[depth % len(self.mtp)](hidden, embed(tokens), **self._context)
            self._pass.logits.append(head(hidden))
        return self._pass

    def _graft(self, experts: nn.Module, blueprint: Blueprint) -> None:
        for index in blueprint.sparse_layers:
            block = copy.deepcopy(experts)
            if width := blueprint.shared_width:
                block = WithSharedExpert(
                    block, self.config.hidden_size, width, blueprint.shared_gate
                )
            self.layers[index].mlp = block

    def _adapt_latent_norms(self, present: bool) -> None:
        """transformers fixes their epsilon at 1e-6, and Megatron takes the model's."""
        for attention in (getattr(layer, "self_attn", None) for layer in self.layers):
            for name in ("q_a_layernorm", "kv_a_layernorm"):
                if norm := getattr(attention, name, None):
                    norm.variance_epsilon = self.config.rms_norm_eps
                    setattr(attention, name, norm if present else nn.Identity())

    def _layer_ran(self, _layer: Any, _args: Any, context: dict[str, Any], output: Any) -> None:
        self._context = context
        self._pass.activations.append(output)

    def _router_ran(self, router: Any, _args: Any, output: Any) -> None:
        logits, _, indices = output
        chosen = torch.zeros_like(logits).scatter(-1, indices, 1.0)
        logits, chosen = (each.view(*self._shape, -1) for each in (logits, chosen))
        self._pass.routings.append(Routing(router, logits, chosen, depth=len(self._pass.logits)))


def mlp_of(layer: Any) -> Any:
    """A hybrid's layer has one part, of whichever kind."""
    return layer.mixer if hasattr(layer, "mixer") else layer.mlp


def router_of(layer: Any) -> Any:
    block = mlp_of(layer)
    block = getattr(block, "routed", block)
    return getattr(block, "gate", None) or getattr(block, "router", None)


def ahead(per_token: torch.Tensor, places: int) -> torch.Tensor:
    """What stands `places` later in each sequence, and zeros past its end."""
    return nn.functional.pad(per_token[:, places:], (0, places))


def _build(model: Model) -> Any:
    fields = model.config | dict.fromkeys(("bos_token_id", "eos_token_id"))
    config = transformers.AutoConfig.for_model(
        **fields, attn_implementation="eager", experts_implementation="eager"
    )
    return CLASSES[model.family](config)
