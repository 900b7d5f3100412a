"""Hypothesis strategies for packers and routers. They draw plain lists and dictionaries."""

from itertools import count, islice
from typing import Any

from hypothesis import strategies as st

__all__ = ["documents", "padding_masks", "router_configs", "router_logits"]


def numbered(lengths: list[int]) -> list[list[int]]:
    tokens = count(1)
    return [list(islice(tokens, length)) for length in lengths]


def documents(
    *, max_documents: int = 6, max_length: int = 20, min_length: int = 0
) -> st.SearchStrategy[list[list[int]]]:
    """Documents whose tokens count up from 1, so that each is unique and 0 can pad."""
    edges = st.sampled_from([min_length, min(min_length + 1, max_length), max_length])
    lengths = st.integers(min_length, max_length) | edges
    return st.lists(lengths, min_size=1, max_size=max_documents).map(numbered)


def padding_masks(tokens: int) -> st.SearchStrategy[list[bool]]:
    """True marks padding: a tail, scattered positions, none or all."""
    tail = st.integers(0, tokens).map(lambda n: [False] * (tokens - n) + [True] * n)
    return tail | st.lists(st.booleans(), min_size=tokens, max_size=tokens)


def router_logits(tokens: int, experts: int) -> st.SearchStrategy[list[list[float]]]:
    """Quarters from -4 to 4, with ties within a token and tokens that are alike."""

    def rows(values: st.SearchStrategy[int]) -> st.SearchStrategy[list[float]]:
        return st.lists(values.map(lambda n: n / 4), min_size=experts, max_size=experts)

    row = rows(st.integers(-16, 16)) | rows(st.integers(0, 1))
    return st.lists(row, min_size=tokens, max_size=tokens) | st.lists(
        row, min_size=1, max_size=3
    ).flatmap(lambda few: st.lists(st.sampled_from(few), min_size=tokens, max_size=tokens))


@st.composite
def router_configs(draw: st.DrawFn, *, dropping: bool = True) -> dict[str, Any]:
    """Keyword arguments of `TransformerConfig` that Megatron accepts together."""
    experts = draw(st.sampled_from([2, 4, 6, 8]))
    config: dict[str, Any] = {"num_moe_experts": experts}
    if experts > 2 and draw(st.booleans()):
        groups = draw(st.sampled_from([2, experts // 2]))
        used = draw(st.integers(1, groups - 1))
        config |= {"moe_router_num_groups": groups, "moe_router_group_topk": used}
        config["moe_router_topk"] = used * draw(st.integers(1, experts // groups))
    else:
        config["moe_router_topk"] = draw(st.integers(1, min(experts, 4)))
    scoring = draw(st.sampled_from(["softmax", "pre-softmax", "sigmoid", "sigmoid with bias"]))
    if scoring.startswith("sigmoid"):
        config["moe_router_score_function"] = "sigmoid"
    elif scoring == "pre-softmax" or config["moe_router_topk"] == 1:
        config["moe_router_pre_softmax"] = True
    if scoring.endswith("bias"):
        config["moe_router_enable_expert_bias"] = True
    if draw(st.booleans()):
        config["moe_router_topk_scaling_factor"] = 2.5
    if dropping:
        factors = [1.0, 0.5, 0.25, 0.75, 1.25, 2.0, 4.0]
        config["moe_expert_capacity_factor"] = draw(st.sampled_from(factors))
        config["moe_token_drop_policy"] = draw(st.sampled_from(["probs", "position"]))
        if draw(st.booleans()):
            config["moe_pad_expert_input_to_capacity"] = True
            config["moe_token_dispatcher_type"] = "alltoall"
    return config
