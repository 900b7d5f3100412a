"""The parts that families are made of. Each reads a config's fields as flags, and writes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Protocol

from lossgap.errors import BadInput
from lossgap.families.configs import Amount, Config, Count, Depth, Fields, Size
from lossgap.families.structure import HYBRID_LAYERS, Structure
from lossgap.jobs.schema import Flags


class Feature(Protocol):
    def read(self, fields: Fields) -> Flags: ...

    def write(self, model: Structure) -> Config:
        """As near as this feature comes. Reading the result back shows whether it is exact."""


@dataclass(frozen=True)
class Always:
    """What the family has, whatever its config says."""

    flags: Flags

    def read(self, fields: Fields) -> Flags:
        return self.flags

    def write(self, model: Structure) -> Config:
        return {}


@dataclass(frozen=True)
class Same:
    """A field and a flag that hold the same value."""

    field: str
    flag: str
    kind: Any = Size

    def read(self, fields: Fields) -> Flags:
        return {self.flag: fields.get(self.field, self.kind)}

    def write(self, model: Structure) -> Config:
        value = model.get(self.flag)
        return {} if value is None else {self.field: value}


@dataclass(frozen=True)
class Opposite:
    field: str
    flag: str

    def read(self, fields: Fields) -> Flags:
        return {self.flag: not fields.get(self.field, bool | None)}

    def write(self, model: Structure) -> Config:
        return {self.field: not model[self.flag]}


@dataclass(frozen=True)
class Only:
    """A field of which Megatron has one value."""

    field: str
    value: Any
    why: str

    def read(self, fields: Fields) -> Flags:
        fields.require(self.field, self.value, self.why)
        return {}

    def write(self, model: Structure) -> Config:
        return {}


class Gpt2:
    def read(self, fields: Fields) -> Flags:
        activation = fields.get("activation_function", str)
        if activation not in ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"):
            fields.unhonoured["activation_function"] = "Megatron's GPT-2 has GELU"
        dropout = fields.get("resid_pdrop", Amount)
        fields.require("embd_pdrop", dropout, "Megatron uses resid_pdrop for the embedding too")
        fields.require("n_ctx", fields.get("n_positions"), "n_positions sets the context")
        return {
            "ffn-hidden-size": fields.get("n_inner", Size, 4 * fields.get("n_embd")),
            # The fused GELU is the tanh approximation.
            "no-bias-gelu-fusion": activation == "gelu",
            "hidden-dropout": dropout,
        }

    def write(self, model: Structure) -> Config:
        return {
            "n_inner": model["ffn-hidden-size"],
            "activation_function": "gelu" if model["no-bias-gelu-fusion"] else "gelu_new",
        } | dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)


class GroupedQueries:
    def read(self, fields: Fields) -> Flags:
        heads = fields.get("num_attention_heads")
        groups = fields.get("num_key_value_heads", Size, heads)
        if heads % groups:
            raise BadInput(f"num_key_value_heads: {groups} does not divide the {heads} heads")
        return {
            "kv-channels": fields.get("head_dim", Size, fields.get("hidden_size") // heads),
            "group-query-attention": groups < heads,
            "num-query-groups": groups if groups < heads else None,
        }

    def write(self, model: Structure) -> Config:
        return {"num_key_value_heads": model["num-query-groups"], "head_dim": model["kv-channels"]}


class LlamaBiases:
    def read(self, fields: Fields) -> Flags:
        attention, mlp = (fields.get(name, bool, False) for name in ("attention_bias", "mlp_bias"))
        if attention != mlp:
            why = "Megatron has biases in both the attention's output and the MLP, or in neither"
            fields.unhonoured["attention_bias" if attention else "mlp_bias"] = why
        return {"disable-bias-linear": not (attention and mlp)}

    def write(self, model: Structure) -> Config:
        return dict.fromkeys(("attention_bias", "mlp_bias"), not model["disable-bias-linear"])


@dataclass(frozen=True)
class Window:
    """Sliding-window attention.

    `slides` says, from a layer's index and `max_window_layers`, which layers have the window where
    `layer_types` is absent. Without it, all have. `switched` families have `use_sliding_window`.
    """

    slides: Callable[[int, int], bool] | None = None
    switched: bool = False

    def read(self, fields: Fields) -> Flags:
        size, layers = fields.get("sliding_window", Count | None), _layers(fields)
        boundary = fields.get("max_window_layers", Count, layers) if self.switched else layers
        if self.switched and not fields.get("use_sliding_window", bool, False):
            size = None
        pattern = [self.slides(layer, boundary) if self.slides else True for layer in range(layers)]
        if self.slides:
            pattern = _layers_of_type(fields, "sliding_attention") or pattern
        if not size or not any(pattern):
            return {}
        alternating = pattern == [layer % 2 == 0 for layer in range(layers)]
        skip = None if all(pattern) else 2 if alternating else pattern_text(pattern)
        return {"window-size": f"{size - 1},0", "window-attn-skip-freq": skip}

    def write(self, model: Structure) -> Config:
        config = {"sliding_window": model["window-size"]}
        if self.switched:
            config["use_sliding_window"] = bool(model["window-size"])
        if self.slides:
            config["layer_types"] = _types(model["window-attn-skip-freq"], "sliding_attention")
        return config


class LatentAttention:
    def read(self, fields: Fields) -> Flags:
        heads, rotary = fields.get("num_attention_heads"), fields.get("qk_rope_head_dim")
        fields.require("num_key_value_heads", heads, "each head has its own latent key and value")
        # transformers works these two out, and saves them.
        fields.require("head_dim", rotary, "qk_rope_head_dim sets it")
        whole = rotary + fields.get("qk_nope_head_dim")
        fields.require("qk_head_dim", whole, "it is the sum of its rotary and its plain part")
        if fields.get("rms_norm_eps", Amount) != 1e-6:
            why = "Megatron also uses it in the two latent norms, where transformers keeps 1e-6"
            fields.unhonoured["rms_norm_eps"] = why
        if not (rank := fields.get("q_lora_rank", Size | None)):
            why = "without it Megatron cannot norm the latent key alone, so that norm is left out"
            fields.unhonoured["q_lora_rank"] = why
        return {"multi-latent-attention": True, "qk-layernorm": bool(rank), "q-lora-rank": rank}

    def write(self, model: Structure) -> Config:
        heads = model["num-attention-heads"]
        return {"q_lora_rank": model["q-lora-rank"], "num_key_value_heads": heads}


class GatedDeltaNet:
    def read(self, fields: Fields) -> Flags:
        period = fields.get("full_attention_interval", Size, 4)
        periodic = [(layer + 1) % period != 0 for layer in range(_layers(fields))]
        linear = _layers_of_type(fields, "linear_attention") or periodic
        return {
            "experimental-attention-variant": "gated_delta_net",
            "linear-attention-freq": period if linear == periodic else pattern_text(linear),
        }

    def write(self, model: Structure) -> Config:
        return {"layer_types": _types(model["linear-attention-freq"], "linear_attention")}


class MambaHybrid:
    def read(self, fields: Fields) -> Flags:
        letters = {kind: letter for letter, kind in HYBRID_LAYERS.items()}
        letters |= {"mamba": "M", "attention": "*"}
        pattern = fields.get("hybrid_override_pattern", str, "ME*-")
        kinds = fields.get("layers_block_type", list[str], [])
        pattern = "".join(letters.get(kind, "?") for kind in kinds) or pattern
        if not pattern or set(pattern) - set(HYBRID_LAYERS):
            field = "layers_block_type" if kinds else "hybrid_override_pattern"
            raise BadInput(f"{field}: expected Mamba, attention, MLP and MoE layers")
        fields.require("num_hidden_layers", len(pattern), "the list of layers sets it")
        if fields.get("layer_norm_epsilon", Amount) != 1e-5:
            why = "Megatron keeps 1e-5 in Mamba's gated norm, where transformers takes the model's"
            fields.unhonoured["layer_norm_epsilon"] = why
        least, most = fields.get("time_step_limit", list[Any], [0, math.inf])
        if least or (isinstance(most, int | float) and most < math.inf):
            fields.unhonoured["time_step_limit"] = "Megatron does not clamp the time step"
        return {"hybrid-layer-pattern": pattern, "num-layers": len(pattern)}

    def write(self, model: Structure) -> Config:
        pattern = model["hybrid-layer-pattern"] or "*"
        return {"layers_block_type": [HYBRID_LAYERS[letter] for letter in pattern]}


class QwenExperts:
    def read(self, fields: Fields) -> Flags:
        dense, step = (
            fields.get("mlp_only_layers", list[int], []),
            fields.get("decoder_sparse_step"),
        )
        sparse = [i not in dense and (i + 1) % step == 0 for i in range(_layers(fields))]
        normalised = fields.get("norm_topk_prob", bool)
        if normalised and fields.get("num_experts_per_tok") == 1:
            why = "Megatron refuses to normalise the weight of a single expert"
            fields.unhonoured["norm_topk_prob"], normalised = why, False
        return {
            "moe-layer-freq": None if all(sparse) else pattern_text(sparse),
            "moe-router-pre-softmax": not normalised,
        }

    def write(self, model: Structure) -> Config:
        return {
            "mlp_only_layers": [i for i, moe in enumerate(model["moe-layer-freq"]) if not moe],
            "norm_topk_prob": not model["moe-router-pre-softmax"],
        }


class SigmoidRouter:
    """DeepSeek-V3's: scores with a bias, within the best groups of experts."""

    def read(self, fields: Fields) -> Flags:
        chosen = fields.get("num_experts_per_tok")
        why = "Megatron normalises sigmoid weights exactly when a token has several experts"
        fields.require("norm_topk_prob", chosen > 1, why)
        groups, kept = fields.get("n_group", Size, 1), fields.get("topk_group", Size, 1)
        if kept < groups and chosen // kept != 2:
            fields.unhonoured["topk_group"] = (
                "transformers ranks a group by its best 2 experts, and Megatron by its best "
                f"top-k / group top-k, here {chosen // kept}"
            )
        return {
            "moe-router-score-function": "sigmoid",
            "moe-router-enable-expert-bias": True,
            "moe-router-num-groups": groups if kept < groups else None,
            "moe-router-group-topk": kept if kept < groups else None,
        }

    def write(self, model: Structure) -> Config:
        return {
            "norm_topk_prob": model["moe-router-topk"] > 1,
            "n_group": model["moe-router-num-groups"] or 1,
            "topk_group": model["moe-router-group-topk"] or 1,
        }


class DeepSeekExperts:
    def read(self, fields: Fields) -> Flags:
        dense = fields.get("first_k_dense_replace", Count)
        sparse = [layer >= dense for layer in range(_layers(fields))]
        shared = fields.get("n_shared_experts", Count, 0) * fields.get("moe_intermediate_size")
        alpha = fields.get("aux_loss_alpha", Amount, 0.0)
        balancing = "seq_aux_loss" if fields.get("seq_aux", bool, True) else "aux_loss"
        return {
            "moe-layer-freq": None if all(sparse) else pattern_text(sparse),
            "moe-shared-expert-intermediate-size": shared or None,
            "moe-router-load-balancing-type": balancing,
            "moe-aux-loss-coeff": alpha or None,
            "mtp-num-layers": fields.get("num_nextn_predict_layers", Count, 0) or None,
        }

    def write(self, model: Structure) -> Config:
        shared = model["moe-shared-expert-intermediate-size"] or 0
        return {
            "first_k_dense_replace": [*model["moe-layer-freq"], 1].index(1),
            "n_shared_experts": shared // (model["moe-ffn-hidden-size"] or 1),
        }


def pattern_text(pattern: list[bool]) -> str:
    runs = [(int(kind), len(list(run))) for kind, run in groupby(pattern)]
    return "+".join(f"[{kind}]" + (f"*{count}" if count > 1 else "") for kind, count in runs)


def _layers_of_type(fields: Fields, kind: str) -> list[bool]:
    """Empty without `layer_types`."""
    types = fields.get("layer_types", list[str], [])
    if types and (len(types) != _layers(fields) or set(types) - {kind, "full_attention"}):
        raise BadInput(f"layer_types: expected {kind} or full_attention for each of the layers")
    return [each == kind for each in types]


def _types(pattern: list[int], kind: str) -> list[str]:
    return [kind if special else "full_attention" for special in pattern]


def _layers(fields: Fields) -> int:
    layers: int = fields.get("num_hidden_layers", Depth)
    return layers
