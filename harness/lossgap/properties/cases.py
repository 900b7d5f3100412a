"""The inputs of the built-in properties: each is the keyword arguments of a driver."""

import math
from itertools import pairwise, product
from typing import Any

from hypothesis import strategies as st

from lossgap.properties import strategies
from lossgap.properties.invariants.packing import local_lengths

Case = dict[str, Any]
CP_SIZES = st.integers(1, 8)
SEEDS = st.integers(0, 2**16)


def exactly(count: int, each: st.SearchStrategy[Any]) -> st.SearchStrategy[list[Any]]:
    return st.lists(each, min_size=count, max_size=count)


@st.composite
def packs(draw: st.DrawFn, max_length: int = 20) -> Case:
    """Documents, and the padding that follows each."""
    documents = draw(strategies.documents(max_length=max_length).filter(any))
    return {"documents": documents, "gaps": draw(exactly(len(documents), st.integers(0, 3)))}


@st.composite
def tails(draw: st.DrawFn, graphs: bool, cp_sizes: st.SearchStrategy[int] = CP_SIZES) -> Case:
    """Limits lie around what the pack needs, so that exact fits and near misses are common."""
    case: Case = draw(packs()) | {"cp_size": draw(cp_sizes)}
    share, _ = local_lengths(case["documents"], case["gaps"], case["cp_size"], 1, 0)
    if draw(st.booleans()):
        limit = share + share % 2 + draw(st.sampled_from([0, 2, 8, -2]))
        case |= {"alignment": "max", "limit": max(2, limit)}
    else:
        case |= {"alignment": draw(st.sampled_from([2, 4, 6, 16])), "limit": 1024}
    spare = draw(st.sampled_from([1, 0, 3, 2, -1])) if graphs else None
    most = None if spare is None else max(1, len(case["documents"]) + spare)
    return case | {"max_documents": most}


def adding(
    cases: st.SearchStrategy[Case], **more: st.SearchStrategy[Any]
) -> st.SearchStrategy[Case]:
    return st.builds(dict.__or__, cases, st.fixed_dictionaries(more))


@st.composite
def microbatches(draw: st.DrawFn) -> Case:
    """Rows of equal length, each cut into documents."""
    length = draw(st.integers(1, 12))
    cuts = draw(st.lists(st.lists(st.integers(0, length), max_size=4), min_size=1, max_size=4))
    lengths = [[b - a for a, b in pairwise([0, *sorted(row), length])] for row in cuts]
    documents = iter(strategies.numbered([n for row in lengths for n in row]))
    rows = [[next(documents) for _ in row] for row in lengths]
    return {"rows": rows, "spare": draw(st.integers(0, 2))}


@st.composite
def sliceable_packs(draw: st.DrawFn) -> Case:
    """The whole pack splits evenly over the ranks, though its documents need not."""
    case: Case = draw(packs()) | {"cp_size": draw(CP_SIZES)}
    total = sum(map(len, case["documents"])) + sum(case["gaps"])
    case["gaps"] = [*case["gaps"][:-1], case["gaps"][-1] + -total % (2 * case["cp_size"])]
    return case


def sliced_tails(tail_has_own_slot: bool) -> st.SearchStrategy[Case]:
    return st.fixed_dictionaries(
        {
            "documents": strategies.documents().filter(any),
            "cp_size": CP_SIZES,
            "alignment": st.sampled_from([2, 4, 6, 16]),
            "tail_has_own_slot": st.just(tail_has_own_slot),
        }
    )


def sequences() -> st.SearchStrategy[Case]:
    return st.fixed_dictionaries({"cp_size": CP_SIZES, "chunk": st.integers(1, 5)})


@st.composite
def routings(
    draw: st.DrawFn, /, *, dropping: bool = True, padded: bool = True, ranks: int = 1, **fixed: Any
) -> Case:
    config = draw(strategies.router_configs(dropping=dropping)) | fixed
    tokens, experts = ranks * draw(st.integers(1, 12 // ranks)), config["num_moe_experts"]
    bias = [0.0] * experts
    if config.get("moe_router_enable_expert_bias"):
        bias = draw(exactly(experts, st.sampled_from([0.0, 0.5, -0.5, 0.125])))
    return {
        "config": config,
        "logits": draw(strategies.router_logits(tokens, experts)),
        "padding_mask": draw(strategies.padding_masks(tokens)) if padded else [False] * tokens,
        "bias": bias,
    }


@st.composite
def refilled_routings(draw: st.DrawFn) -> Case:
    case = draw(routings())
    return case | {"filler": draw(strategies.router_logits(1, len(case["bias"])))[0]}


def _has_more_slots_than_tokens(case: Case) -> bool:
    config, tokens = case["config"], len(case["logits"]) // 2
    share = tokens * config["moe_router_topk"] / config["num_moe_experts"]
    padded = config.get("moe_pad_expert_input_to_capacity", False)
    return bool(padded and math.ceil(share * config["moe_expert_capacity_factor"]) > tokens)


@st.composite
def dispatches(draw: st.DrawFn) -> Case:
    dispatcher = draw(st.sampled_from(["alltoall", "alltoall", "allgather"]))
    dropping = dispatcher == "alltoall" and draw(st.booleans())
    drawn = routings(
        dropping=dropping, padded=dropping, ranks=2, moe_token_dispatcher_type=dispatcher
    )
    return draw(drawn.filter(lambda case: not _has_more_slots_than_tokens(case)))


def padded_dropless_dispatches() -> st.SearchStrategy[Case]:
    return st.sampled_from(["alltoall", "allgather"]).flatmap(
        lambda kind: routings(dropping=False, ranks=2, moe_token_dispatcher_type=kind)
    )


def roomy_dispatches() -> st.SearchStrategy[Case]:
    return routings(
        ranks=2,
        moe_token_dispatcher_type="alltoall",
        moe_pad_expert_input_to_capacity=True,
        moe_expert_capacity_factor=4.0,
    )


@st.composite
def histories(draw: st.DrawFn) -> Case:
    """What happens to one router on two ranks: (action, seed of the batch, its padding)."""
    action = st.sampled_from(["train", "step", "eval", "recompute"])
    events = st.lists(
        st.tuples(action, st.integers(0, 9), st.integers(0, 6)), min_size=1, max_size=8
    )
    return {
        # Most faults show only at a step, and in what follows it.
        "events": [*draw(events), ("step", 0, 0), *draw(events)],
        "topk": draw(st.integers(1, 3)),
        "rate": draw(st.sampled_from([0.125, 0.5])),
    }


@st.composite
def predictions(draw: st.DrawFn, per_token: st.SearchStrategy[bool]) -> Case:
    tokens, count = draw(st.integers(2, 8)), draw(st.integers(1, 4))
    masks = draw(exactly(count, strategies.padding_masks(tokens)))
    return {
        "losses": draw(exactly(count, exactly(tokens, st.integers(1, 9).map(float)))),
        "masks": [[int(not padding) for padding in mask] for mask in masks],
        "depths": draw(st.integers(1, 3)),
        "per_token": draw(per_token),
    }


def precision_table() -> st.SearchStrategy[Case]:
    """32 rows, all of which Hypothesis visits once it may try that many."""
    names = ("recipe", "gather", "reuse", "fsdp", "overlap")
    rows = product(["mxfp8", "tensorwise"], *[[False, True]] * 4)
    return st.sampled_from([dict(zip(names, row, strict=True)) for row in rows])


@st.composite
def attention_packs(draw: st.DrawFn, fillers: list[str]) -> Case:
    lengths = st.integers(0, 200) | st.sampled_from([0, 1, 64, 128])
    drawn = draw(st.lists(lengths, min_size=1, max_size=5).filter(any))
    return {
        "lengths": drawn,
        "gaps": draw(exactly(len(drawn), st.sampled_from([0, 1, 7, 64]))),
        "filler": draw(st.sampled_from(fillers)),
        "causal": draw(st.booleans()),
        "seed": draw(SEEDS),
    }


def fused_routings() -> st.SearchStrategy[Case]:
    config = strategies.router_configs(dropping=False)
    return st.fixed_dictionaries({"config": config, "tokens": st.integers(1, 70), "seed": SEEDS})


def permutations() -> st.SearchStrategy[Case]:
    # One number of experts: the fused kernels are compiled and tuned anew for each.
    routes = st.lists(exactly(4, st.booleans()), min_size=1, max_size=40)
    return st.fixed_dictionaries(
        {"routes": routes.filter(lambda rows: any(map(any, rows))), "seed": SEEDS}
    )


@st.composite
def partitions(draw: st.DrawFn) -> Case:
    cp_size = draw(st.integers(2, 8))
    chunks = draw(st.lists(st.integers(0, 5), min_size=1, max_size=6).filter(any))
    return {"slots": [2 * cp_size * chunk for chunk in chunks], "cp_size": cp_size}
