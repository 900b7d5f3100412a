"""The model's parameters under the names, and in the shapes, of a Megatron checkpoint."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from lossgap.errors import LossgapError
from lossgap.worker.hf.model import Network, mlp_of, router_of


@dataclass(frozen=True)
class Fused:
    """One tensor of Megatron's. `fuse` only picks and moves, so it serves gradients and moments."""

    name: str
    parts: tuple[Any, ...]
    fuse: Callable[..., torch.Tensor] = lambda *parts: torch.cat(parts)
    # What Megatron adds to its weight before it uses it, and transformers does not.
    centre: float = 0.0

    @property
    def is_matrix(self) -> bool:
        """The experts' biases are stacked, and still vectors."""
        return self.parts[0].dim() > 1 and not self.name.endswith(".bias")

    def of(self, value: Callable[[Any], torch.Tensor]) -> torch.Tensor:
        return self.fuse(*map(value, self.parts)).detach()

    def load(self, whole: torch.Tensor) -> None:
        # The gradient of a rearrangement is its inverse.
        shares, picked = (
            torch.autograd.grad(self.fuse(*self.parts), self.parts, values)
            for values in (whole, torch.ones_like(whole))
        )
        for part, share, mask in zip(self.parts, shares, picked, strict=True):
            part.detach().copy_(share.where(mask.bool(), part))


def megatron_tensors(network: Network) -> list[Fused]:
    tensors = list(_model(network))
    mapped = {part for tensor in tensors for part in tensor.parts}
    for name, parameter in network.named_parameters():
        if parameter.numel() and parameter not in mapped:
            raise LossgapError(f"this version of transformers has a parameter of its own: {name}")
    return tensors


def _model(network: Network) -> Iterator[Fused]:
    trunk, heads = network.lm.base_model, network.config.num_attention_heads
    groups = getattr(network.config, "num_key_value_heads", heads)
    yield from _plain("embedding.word_embeddings", network.lm.get_input_embeddings())
    yield from _plain("embedding.position_embeddings", _member(trunk, "wpe"))
    for index, layer in enumerate(network.layers):
        mixed, older = hasattr(layer, "mixer"), hasattr(layer, "ln_1")
        convert = _hybrid_layer if mixed else _gpt2_layer if older else _layer
        yield from convert(f"decoder.layers.{index}", layer, groups)
    yield from _plain("decoder.final_norm", _member(trunk, "norm_f"))
    yield from _plain("decoder.final_layernorm", _member(trunk, "norm", "ln_f"))
    for index, mtp in enumerate(network.mtp):
        for name in ("enorm", "hnorm", "eh_proj"):
            yield from _plain(f"mtp.layers.{index}.{name}", getattr(mtp, name))
        yield from _layer(f"mtp.layers.{index}.transformer_layer", mtp.layer, groups)
        yield from _plain(f"mtp.layers.{index}.final_layernorm", mtp.final_norm)
    if not network.config.tie_word_embeddings:
        yield from _plain("output_layer", network.lm.get_output_embeddings())


_ATTENTION = {
    "linear_proj": ("o_proj",),
    "linear_q_down_proj": ("q_a_proj",),
    "linear_q_up_proj": ("q_b_proj",),
    "linear_kv_down_proj": ("kv_a_proj_with_mqa",),
    "linear_kv_up_proj": ("kv_b_proj",),
    "q_layernorm": ("q_norm", "q_a_layernorm"),
    "k_layernorm": ("k_norm",),
    "kv_layernorm": ("kv_a_layernorm",),
}


def _layer(at: str, layer: Any, groups: int) -> Iterator[Fused]:
    inside = f"{at}.self_attention"
    if linear := _member(layer, "linear_attn"):
        yield Fused(f"{inside}.in_proj.layer_norm_weight", (layer.input_layernorm.weight,))
        yield from _gated_delta_net(inside, linear)
    else:
        yield from _plain(f"{at}.input_layernorm", layer.input_layernorm)
        yield from _attention(inside, layer.self_attn, groups)
    yield from _plain(f"{at}.pre_mlp_layernorm", layer.post_attention_layernorm)
    yield from _dense_or_sparse(f"{at}.mlp", layer)


def _hybrid_layer(at: str, layer: Any, groups: int) -> Iterator[Fused]:
    if hasattr(layer.mixer, "A_log"):
        yield Fused(f"{at}.mixer.in_proj.layer_norm_weight", (layer.norm.weight,))
        yield from _mamba(f"{at}.mixer", layer.mixer)
    elif hasattr(layer.mixer, "q_proj"):
        yield from _plain(f"{at}.input_layernorm", layer.norm)
        yield from _attention(f"{at}.self_attention", layer.mixer, groups)
    else:
        yield from _plain(f"{at}.pre_mlp_layernorm", layer.norm)
        yield from _dense_or_sparse(f"{at}.mlp", layer)


def _dense_or_sparse(at: str, layer: Any) -> Iterator[Fused]:
    mlp = mlp_of(layer)
    if not (router := router_of(layer)):
        yield from _mlp(at, mlp)
        return
    yield from _plain(f"{at}.router", router)
    yield from _experts(f"{at}.experts.experts", getattr(mlp, "routed", mlp).experts)
    if shared := _member(mlp, "shared_expert", "shared_experts"):
        yield from _mlp(f"{at}.shared_experts", shared)
    if gate := _member(mlp, "shared_expert_gate"):
        yield Fused(f"{at}.shared_experts.gate_weight", (gate.weight,))
    for name in ("fc1_latent_proj", "fc2_latent_proj"):
        yield from _plain(f"{at}.{name}", _member(mlp, name))


def _attention(at: str, attention: Any, groups: int) -> Iterator[Fused]:
    def qkv(queries: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        # With an output gate, each head's gate follows its query.
        heads = queries.unflatten(0, (attention.config.num_attention_heads, -1, attention.head_dim))
        return _qkv(groups, *(each.flatten(0, 1) for each in heads.unbind(1)), *others)

    if hasattr(attention, "k_proj"):
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        yield from _plain(f"{at}.linear_qkv", *projections, fuse=qkv)
    else:
        yield from _plain(f"{at}.linear_q_proj", attention.q_proj)
    for name, theirs in _ATTENTION.items():
        yield from _plain(f"{at}.{name}", _member(attention, *theirs))
    if hasattr(attention, "sinks"):
        yield Fused(f"{at}.core_attention.softmax_offset", (attention.sinks,))


def _gated_delta_net(at: str, net: Any) -> Iterator[Fused]:
    """A checkpoint holds each section of the projection and the convolution as a tensor."""
    keys, values, heads = net.key_dim, net.value_dim, net.num_v_heads
    qkv = {"query": keys, "key": keys, "value": values}
    # transformers interleaves the projection's sections, for each key head.
    heads_of_keys, weight = net.num_k_heads, f"{at}.in_proj.weight"
    yield from _sections(weight, net.in_proj_qkvz.weight, qkv | {"z": values}, heads_of_keys)
    yield from _sections(
        weight, net.in_proj_ba.weight, {"beta": heads, "alpha": heads}, heads_of_keys
    )
    yield from _sections(f"{at}.conv1d.weight", net.conv1d.weight, qkv)
    yield Fused(f"{at}.A_log", (net.A_log,))
    yield Fused(f"{at}.dt_bias", (net.dt_bias,))
    yield Fused(f"{at}.out_norm.weight", (net.norm.weight,), centre=1.0)
    yield from _plain(f"{at}.out_proj", net.out_proj)


def _mamba(at: str, mixer: Any) -> Iterator[Fused]:
    inner, states = mixer.intermediate_size, mixer.n_groups * mixer.ssm_state_size
    convolved = {"x": inner, "B": states, "C": states}
    projected = {"z": inner, **convolved, "dt": mixer.num_heads}
    yield from _sections(f"{at}.in_proj.weight", mixer.in_proj.weight, projected)
    for name, parameter in mixer.conv1d.named_parameters():
        yield from _sections(f"{at}.conv1d.{name}", parameter, convolved)
    for name in ("A_log", "D", "dt_bias"):
        yield Fused(f"{at}.{name}", (getattr(mixer, name),))
    yield from _plain(f"{at}.norm", mixer.norm)
    yield from _plain(f"{at}.out_proj", mixer.out_proj)


def _sections(name: str, joined: Any, sizes: dict[str, int], groups: int = 1) -> Iterator[Fused]:
    for index, section in enumerate(sizes):
        pick = functools.partial(_section, groups, list(sizes.values()), index)
        yield Fused(f"{name}.{section}", (joined,), pick)


def _section(groups: int, sizes: list[int], index: int, joined: torch.Tensor) -> torch.Tensor:
    sections = joined.unflatten(0, (groups, -1)).split([size // groups for size in sizes], 1)
    return sections[index].flatten(0, 1)


def _gpt2_layer(at: str, layer: Any, heads: int) -> Iterator[Fused]:
    """Its matrices are stored transposed."""

    def qkv(joined: torch.Tensor) -> torch.Tensor:
        return _qkv(heads, *joined.t().chunk(3))

    yield from _plain(f"{at}.input_layernorm", layer.ln_1)
    yield from _plain(f"{at}.self_attention.linear_qkv", layer.attn.c_attn, fuse=qkv)
    yield from _plain(f"{at}.self_attention.linear_proj", layer.attn.c_proj, fuse=torch.t)
    yield from _plain(f"{at}.pre_mlp_layernorm", layer.ln_2)
    yield from _plain(f"{at}.mlp.linear_fc1", layer.mlp.c_fc, fuse=torch.t)
    yield from _plain(f"{at}.mlp.linear_fc2", layer.mlp.c_proj, fuse=torch.t)


def _mlp(at: str, mlp: Any) -> Iterator[Fused]:
    yield from _plain(f"{at}.linear_fc1", *filter(None, (_member(mlp, "gate_proj"), mlp.up_proj)))
    yield from _plain(f"{at}.linear_fc2", mlp.down_proj)


def _experts(at: str, experts: Any) -> Iterator[Fused]:
    if not hasattr(experts, "down_proj_bias"):
        first = experts.up_proj if hasattr(experts, "up_proj") else experts.gate_up_proj
        yield Fused(f"{at}.linear_fc1.weight", (first,))
        yield Fused(f"{at}.linear_fc2.weight", (experts.down_proj,))
        return

    # GPT-OSS stores them transposed, with the gate's and the linear part's columns in turn.
    def apart(joined: torch.Tensor) -> torch.Tensor:
        return torch.cat([joined[..., ::2], joined[..., 1::2]], dim=-1)

    yield Fused(f"{at}.linear_fc1.weight", (experts.gate_up_proj,), lambda each: apart(each).mT)
    yield Fused(f"{at}.linear_fc1.bias", (experts.gate_up_proj_bias,), apart)
    yield Fused(f"{at}.linear_fc2.weight", (experts.down_proj,), lambda each: each.mT)
    yield Fused(f"{at}.linear_fc2.bias", (experts.down_proj_bias,))


def _qkv(groups: int, *projections: torch.Tensor) -> torch.Tensor:
    """For each query group: its queries, their gates if any, its key, and its value."""
    return torch.cat([each.unflatten(0, (groups, -1)) for each in projections], 1).flatten(0, 1)


def _plain(at: str, *modules: Any, **how: Any) -> Iterator[Fused]:
    """The weight and the bias, of those that the modules have."""
    for kind in ("weight", "bias"):
        parts = tuple(getattr(module, kind, None) for module in modules)
        if parts[0] is not None and parts[0].numel():
            yield Fused(f"{at}.{kind}", parts, **how)


def _member(module: Any, *names: str) -> Any:
    return next(filter(None, (getattr(module, name, None) for name in names)), None)
