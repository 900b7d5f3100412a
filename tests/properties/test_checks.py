import pickle
import subprocess
import sys

import lossgap.properties
import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from lossgap.errors import BadInput
from lossgap.properties import (
    InvariantError,
    check_cp_shards,
    check_packed_batch,
    check_routing,
    strategies,
)

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)
BATCH = {
    "cu_seqlens": np.array([0, 3, 3, 5], np.int32),
    "cu_seqlens_padded": np.array([[0, 4, 4, 8]], np.int32),
    "tokens": np.array([[1, 2, 3, 0, 4, 5, 0, 0]]),
    "padding_mask": [0, 0, 0, 1, 0, 0, 1, 1],
    "loss_mask": [1.0, 0, 1, 0, 1, 1, 0, 0],
    "max_seqlen": np.array([4]),
    "documents": [np.array([1, 2, 3]), [], (4, 5)],
    "cp_size": 2,
}
ROUTING = {
    "probs": np.array([[0.9, 0], [0.8, 0], [0, 0], [0, 0]]),
    "routing_map": np.array([[1, 0], [1, 0], [0, 0], [0, 0]], bool),
    "chosen": [[1, 0], [1, 0], [1, 0], [0, 0]],
    "padding_mask": [[False, False], [False, True]],
    "topk": 1,
    "capacity_factor": 1.0,
}
SHARDS = {
    "shards": [[1, 4, 5, 8], [2, 3, 6, 7]],
    "whole": range(1, 9),
    "cu_seqlens_padded": [0, 4, 8],
}
GOOD = {check_packed_batch: BATCH, check_routing: ROUTING, check_cp_shards: SHARDS}


def routed(*rows):
    return {"probs": rows, "routing_map": [[p != 0 for p in row] for row in rows]}


# fmt: off
BROKEN = [
    (check_packed_batch, {"cu_seqlens": np.array([0, 3, 3, 5])}, "offsets_are_int32", 0),
    (check_packed_batch, {"cu_seqlens": [0, 3, 5]}, "offsets_pair_up", 3),
    (check_packed_batch, {"cu_seqlens": [1, 3, 3, 5]}, "offsets_rise_from_zero", 0),
    (check_packed_batch, {"cu_seqlens": [0, 3, 2, 5]}, "offsets_rise_from_zero", 2),
    (check_packed_batch, {"cu_seqlens": [0, 3, 4, 5]}, "documents_fit_their_slots", 1),
    (check_packed_batch, {"loss_mask": [0] * 7}, "slots_cover_the_tensors", 3),
    (check_packed_batch, {"max_seqlen": 3}, "max_seqlen_covers_every_slot", 0),
    (check_packed_batch, {"cp_size": 4}, "slots_split_for_zigzag", 0),
    (check_packed_batch, {"cu_seqlens": [0, 3, 3, 7]}, "mask_agrees_with_offsets", 6),
    (check_packed_batch, {"documents": [[1, 2, 3], [], [5, 4]]}, "documents_survive", 2),
    (check_packed_batch, {"documents": [[1, 2, 3]]}, "only_documents_are_unmasked", 4),
    (check_packed_batch, {"loss_mask": [1] * 8, "padding_mask": None}, "padding_has_no_loss", 3),
    (check_cp_shards, {"cu_seqlens_padded": None}, "shards_zigzag", 1),
    (check_cp_shards, {"shards": [[1, 4, 5, 8], [2, 3, 6]]}, "shards_are_equal_in_size", 1),
    (check_cp_shards, {"cu_seqlens_padded": [0, 2, 8]}, "slots_split_for_zigzag", 0),
    (check_routing, {"probs": [[1, 0], [1, 0], [1, 0], [0, 0]]}, "only_routes_have_probability", 2),
    (check_routing, routed([1, 0], [np.nan, 0], [0, 0], [0, 0]), "only_routes_have_probability", 1),
    (check_routing, routed([1, 0], [1, 1], [0, 0], [0, 0]), "tokens_have_at_most_topk", 1),
    (check_routing, {"chosen": None, "capacity_factor": None}, "tokens_choose_topk", 2),
    (check_routing, routed([1, 0], [1, 0], [0, 1], [0, 0]), "kept_routes_were_chosen", 2),
    (check_routing, {"capacity_factor": 0.5}, "capacity_is_respected", 0),
    (check_routing, {"pad_to_capacity": True}, "capacity_is_respected", 1),
    (check_routing, {"padding_mask": [0, 1, 0, 1]}, "padding_has_no_route", 1),
    (check_routing, {"capacity_factor": 2}, "tokens_are_conserved", 0),
]
BAD = [
    (check_packed_batch, {"cu_seqlens": "0,3"}, "cu_seqlens must hold numbers"),
    (check_packed_batch, {"cu_seqlens": [0.0, 3.5]}, "cu_seqlens must hold integers"),
    (check_packed_batch, {"tokens": np.zeros((2, 4))}, r"tokens must .* \[1, n\]"),
    (check_packed_batch, {"tokens": None}, "tokens, which were not given"),
    (check_packed_batch, {"max_seqlen": [4, 4]}, "max_seqlen must be one number"),
    (check_packed_batch, {"cp_size": 0}, "cp_size must be a positive integer"),
    (check_cp_shards, {"shards": []}, "shards is empty"),
    (check_routing, {"probs": []}, "probs is empty"),
    (check_routing, {"routing_map": [[0], [1], [0], [1]]}, r"routing_map must .* \[4, 2\]"),
    (check_routing, {"routing_map": [[0, 3]] * 4}, "not experts' indices"),
    (check_routing, {"padding_mask": [True]}, "1 entries for 4 tokens"),
    (check_routing, {"capacity_factor": float("nan")}, "capacity_factor must be"),
    (check_routing, {"capacity_factor": None, "pad_to_capacity": True}, "needs a capacity_factor"),
]
# fmt: on


@pytest.mark.parametrize(("check", "changes", "invariant", "index"), BROKEN)
def test_an_error_names_the_invariant_and_the_index(check, changes, invariant, index):
    check(**GOOD[check])
    with pytest.raises(InvariantError, match=f"^{invariant} is broken at index {index}: ") as error:
        check(**GOOD[check] | changes)
    assert (error.value.invariant, error.value.index) == (invariant, index)


@pytest.mark.parametrize(("check", "changes", "message"), BAD)
def test_bad_input_is_no_broken_invariant(check, changes, message):
    with pytest.raises(BadInput, match=message):
        check(**GOOD[check] | changes)


def test_an_error_survives_a_data_loader_process():
    error = pickle.loads(pickle.dumps(InvariantError("name", 3, "detail")))
    assert str(error) == "name is broken at index 3: detail"


def test_the_strategies_shrink_a_fault_in_a_users_packer():
    @SEEDED
    @given(strategies.documents())
    def packs(documents):
        ends = np.cumsum([0] + [len(d) for d in documents if len(d) != 1], dtype=np.int32)
        check_packed_batch(ends, tokens=[token for d in documents for token in d])

    with pytest.raises(InvariantError, match="the slots end at 0, tokens has 1 entries"):
        packs()


@pytest.mark.parametrize(
    ("strategy", "edge"),
    [
        (strategies.documents(), lambda d: len(d) == 6 and {0, 1} <= set(map(len, d))),
        (strategies.padding_masks(9), all),
        (strategies.router_logits(3, 4), lambda rows: rows[0] == rows[2] and any(rows[0])),
        (st.lists(strategies.router_configs(), min_size=1), lambda c: len(c[0]) >= 9),
    ],
)
def test_the_strategies_reach_their_edges(strategy, edge):
    assert edge(find(strategy, edge, settings=settings(SEEDED, phases=["generate"])))


def test_the_public_names_are_pinned_and_import_nothing_heavy():
    assert lossgap.properties.__all__ == [
        "InvariantError",
        "check_cp_shards",
        "check_packed_batch",
        "check_routing",
    ]
    assert strategies.__all__ == ["documents", "padding_masks", "router_configs", "router_logits"]
    code = "import sys, lossgap.properties.running; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
