"""Plain checks of a real batch. They take tensors on any device, arrays or lists."""

from collections.abc import Iterable
from typing import Any

from lossgap.errors import BadInput
from lossgap.properties.invariants import Invariant, enforce, packing, routing, slicing


def check_packed_batch(
    cu_seqlens: Any,
    cu_seqlens_padded: Any = None,
    *,
    tokens: Any = None,
    padding_mask: Any = None,
    loss_mask: Any = None,
    max_seqlen: Any = None,
    documents: Any = None,
    cp_size: int = 1,
) -> None:
    """Raise `InvariantError` unless the batch, before CP slicing, is consistent.

    Each further argument adds checks. `documents` are the tokens as they were before packing.
    """
    _check_count("cp_size", cp_size)
    given = {
        "cu_seqlens": cu_seqlens,
        "cu_seqlens_padded": cu_seqlens if cu_seqlens_padded is None else cu_seqlens_padded,
    }
    facts: dict[str, Any] = {name: _integers(name, value) for name, value in given.items()}
    facts["offset_dtypes"] = [str(getattr(value, "dtype", "int32")) for value in given.values()]
    optional = {"tokens": tokens, "padding_mask": padding_mask, "loss_mask": loss_mask}
    rows = {name: _row(name, value) for name, value in optional.items() if value is not None}
    facts |= rows | {"sizes": {name: len(row) for name, row in rows.items()}, "cp_size": cp_size}
    if max_seqlen is not None:
        longest = _plain(max_seqlen)
        longest = _integers("max_seqlen", longest if isinstance(longest, list) else [longest])
        if len(longest) != 1:
            raise BadInput(f"max_seqlen must be one number, not {longest}")
        facts["max_seqlen"] = longest[0]
    if documents is not None:
        if tokens is None:
            raise BadInput("documents are checked against tokens, which were not given")
        facts["documents"] = _rows("documents", documents)
    _enforce_all(
        facts,
        *packing.WELL_FORMED,
        packing.slots_split_for_zigzag,
        packing.mask_agrees_with_offsets,
        packing.documents_survive,
        packing.only_documents_are_unmasked,
    )
    valid = packing.lengths_of(facts["cu_seqlens"])
    slots = zip(valid, packing.lengths_of(facts["cu_seqlens_padded"]), strict=True)
    padding = [offset >= length for length, slot in slots for offset in range(slot)]
    enforce(packing.padding_has_no_loss, facts | {"padding_mask": padding})


def check_cp_shards(shards: Any, whole: Any, cu_seqlens_padded: Any = None) -> None:
    """Raise `InvariantError` unless `shards[rank]` is that rank's zigzag share of `whole`.

    With `cu_seqlens_padded` each document is split, and without it the whole sequence.
    """
    parts, row = _rows("shards", shards), _row("whole", whole)
    if not parts:
        raise BadInput("shards is empty")
    ends = [0, len(row)] if cu_seqlens_padded is None else cu_seqlens_padded
    facts: dict[str, Any] = dict.fromkeys(
        ("cu_seqlens", "cu_seqlens_padded"), _integers("cu_seqlens_padded", ends)
    )
    _enforce_all(
        facts
        | {"shards": parts, "whole": row, "cp_size": len(parts), "sizes": {"whole": len(row)}},
        packing.offsets_rise_from_zero,
        packing.slots_cover_the_tensors,
        packing.slots_split_for_zigzag,
        slicing.shards_are_equal_in_size,
        slicing.shards_zigzag,
    )


def check_routing(
    probs: Any,
    routing_map: Any,
    *,
    topk: int,
    capacity_factor: float | None = None,
    pad_to_capacity: bool = False,
    padding_mask: Any = None,
    chosen: Any = None,
) -> None:
    """Raise `InvariantError` unless a router's [tokens, experts] output is consistent.

    `chosen` is the routing map before tokens were dropped; with it, conservation is checked too.
    """
    _check_count("topk", topk)
    if capacity_factor is not None and not (
        isinstance(capacity_factor, int | float) and 0 <= capacity_factor < float("inf")
    ):
        raise BadInput(f"capacity_factor must be a number from 0 up, not {capacity_factor!r}")
    if pad_to_capacity and capacity_factor is None:
        raise BadInput("pad_to_capacity needs a capacity_factor")
    table = _rows("probs", probs)
    if not table or not table[0]:
        raise BadInput("probs is empty")
    shape = len(table), len(table[0])
    routes = _routes("routing_map", routing_map, shape)
    padding = [False] * shape[0] if padding_mask is None else _flat_mask(padding_mask, shape[0])
    facts = {
        "probs": _shaped("probs", table, shape),
        "routes": routes,
        "padding_mask": padding,
        "config": {
            "num_moe_experts": shape[1],
            "moe_router_topk": topk,
            "moe_expert_capacity_factor": capacity_factor,
            "moe_pad_expert_input_to_capacity": pad_to_capacity,
        },
    }
    if chosen is not None:
        facts["chosen"] = _routes("chosen", chosen, shape)
    elif capacity_factor is None:
        facts["chosen"] = routes
    _enforce_all(
        facts,
        routing.only_routes_have_probability,
        routing.tokens_have_at_most_topk,
        routing.tokens_choose_topk,
        routing.kept_routes_were_chosen,
        routing.capacity_is_respected,
        routing.padding_has_no_route,
        routing.tokens_are_conserved,
    )


def _enforce_all(facts: dict[str, Any], *invariants: Invariant) -> None:
    for invariant in invariants:
        enforce(invariant, facts)


def _check_count(name: str, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise BadInput(f"{name} must be a positive integer, not {value!r}")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | dict):
        return [_plain(each) for each in value]
    return value


def _row(name: str, value: Any) -> list[Any]:
    row = _plain(value)
    if isinstance(row, list) and len(row) == 1 and isinstance(row[0], list):
        row = row[0]
    if not isinstance(row, list) or not all(isinstance(each, int | float) for each in row):
        raise BadInput(f"{name} must hold numbers in the shape [n] or [1, n]")
    return row


def _integers(name: str, value: Any) -> list[int]:
    row = _row(name, value)
    if not all(type(each) is int for each in row):
        raise BadInput(f"{name} must hold integers")
    return row


def _rows(name: str, value: Any) -> list[list[Any]]:
    rows = _plain(value)
    if not isinstance(rows, list):
        raise BadInput(f"{name} must hold rows of numbers")
    return [_row(f"{name}[{index}]", row) for index, row in enumerate(rows)]


def _shaped(name: str, table: list[list[Any]], shape: tuple[int, int]) -> list[list[Any]]:
    if len(table) != shape[0] or any(len(row) != shape[1] for row in table):
        raise BadInput(f"{name} must have the shape [tokens, experts] = {list(shape)}")
    return table


def _routes(name: str, value: Any, shape: tuple[int, int]) -> list[list[bool]]:
    table = _shaped(name, _rows(name, value), shape)
    if any(not set(row) <= {0, 1} for row in table):
        raise BadInput(f"{name} must be a boolean map, not experts' indices")
    return table


def _flat_mask(value: Any, tokens: int) -> list[bool]:
    mask = _plain(value)
    if isinstance(mask, list) and all(isinstance(row, list) for row in mask):
        mask = [each for row in mask for each in row]
    if len(row := _row("padding_mask", mask)) != tokens:
        raise BadInput(f"padding_mask has {len(row)} entries for {tokens} tokens")
    return row
