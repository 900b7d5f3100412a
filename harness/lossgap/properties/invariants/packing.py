"""Packed batches. `cu_seqlens` counts valid tokens, and `cu_seqlens_padded` physical ones."""

import math
from itertools import pairwise

from lossgap.properties.invariants import Breaches


def lengths_of(offsets: list[int]) -> list[int]:
    return [end - start for start, end in pairwise(offsets)]


def offsets_are_int32(offset_dtypes: list[str]) -> Breaches:
    for index, dtype in enumerate(offset_dtypes):
        if dtype.removeprefix("torch.") != "int32":
            yield index, f"{('cu_seqlens', 'cu_seqlens_padded')[index]} is {dtype}"


def offsets_pair_up(cu_seqlens: list[int], cu_seqlens_padded: list[int]) -> Breaches:
    valid, physical = len(cu_seqlens), len(cu_seqlens_padded)
    if valid != physical:
        yield min(valid, physical), f"cu_seqlens has {valid} entries, the padded one {physical}"


def offsets_rise_from_zero(cu_seqlens: list[int], cu_seqlens_padded: list[int]) -> Breaches:
    for name, offsets in ("cu_seqlens", cu_seqlens), ("cu_seqlens_padded", cu_seqlens_padded):
        if offsets[:1] != [0]:
            yield 0, f"{name} starts with {offsets[:1]}"
        for index, (before, offset) in enumerate(pairwise(offsets), 1):
            if offset < before:
                yield index, f"{name} falls from {before} to {offset}"


def documents_fit_their_slots(cu_seqlens: list[int], cu_seqlens_padded: list[int]) -> Breaches:
    sizes = zip(lengths_of(cu_seqlens), lengths_of(cu_seqlens_padded), strict=True)
    for index, (valid, slot) in enumerate(sizes):
        if valid > slot:
            yield index, f"document {index} has {valid} tokens in a slot of {slot}"


def slots_cover_the_tensors(cu_seqlens_padded: list[int], sizes: dict[str, int]) -> Breaches:
    for name, size in sizes.items():
        if size != (end := cu_seqlens_padded[-1]):
            yield len(cu_seqlens_padded) - 1, f"the slots end at {end}, {name} has {size} entries"


def max_seqlen_covers_every_slot(cu_seqlens_padded: list[int], max_seqlen: int) -> Breaches:
    for index, slot in enumerate(lengths_of(cu_seqlens_padded)):
        if slot > max_seqlen:
            yield index, f"document {index} has a slot of {slot}, max_seqlen is {max_seqlen}"


def documents_survive(
    documents: list[list[int]],
    tokens: list[int],
    cu_seqlens: list[int],
    cu_seqlens_padded: list[int],
) -> Breaches:
    slots = zip(cu_seqlens_padded, lengths_of(cu_seqlens), strict=False)
    found = [tokens[start : start + length] for start, length in slots]
    for index, document in enumerate(documents):
        if found[index : index + 1] != [document]:
            yield index, f"document {index} was {document}, and is now {found[index : index + 1]}"


def only_documents_are_unmasked(
    documents: list[list[int]], tokens: list[int], padding_mask: list[bool]
) -> Breaches:
    expected = iter(token for document in documents for token in document)
    for index, (token, padding) in enumerate(zip(tokens, padding_mask, strict=True)):
        if not padding and token != next(expected, None):
            yield index, f"position {index} is unmasked, and {token} is not the next real token"
    for token in expected:
        yield len(tokens), f"no unmasked position is left for the real token {token}"


def mask_agrees_with_offsets(
    cu_seqlens: list[int], cu_seqlens_padded: list[int], padding_mask: list[bool]
) -> Breaches:
    for (start, end), valid in zip(
        pairwise(cu_seqlens_padded), lengths_of(cu_seqlens), strict=True
    ):
        for index in range(start, end):
            if (padding := index >= start + valid) != bool(padding_mask[index]):
                kind = "padding" if padding else "valid"
                yield index, f"position {index} is {kind} by cu_seqlens, but not by padding_mask"


def padding_has_no_loss(padding_mask: list[bool], loss_mask: list[float]) -> Breaches:
    for index, (padding, weight) in enumerate(zip(padding_mask, loss_mask, strict=True)):
        if padding and weight != 0:
            yield index, f"position {index} is padding, and its loss_mask is {weight}"


def keys_move_together(
    tokens: list[int], labels: list[int], position_ids: list[int], loss_mask: list[float]
) -> Breaches:
    # The drivers derive every key from the token; padding is 0.
    for index, row in enumerate(zip(tokens, labels, position_ids, loss_mask, strict=True)):
        if row[0] > 0 and row[1:] != (2 * row[0], 3 * row[0], row[0] % 2):
            yield index, f"position {index} has (token, label, position, loss_mask) = {row}"


def slots_split_for_zigzag(cu_seqlens_padded: list[int], cp_size: int) -> Breaches:
    for index, slot in enumerate(lengths_of(cu_seqlens_padded)):
        if cp_size > 1 and slot % (2 * cp_size):
            yield index, f"document {index} has a slot of {slot}, no multiple of {2 * cp_size}"


def local_lengths(
    documents: list[list[int]], gaps: list[int], cp_size: int, alignment: int | str, limit: int
) -> tuple[int, int]:
    """One CP rank's share of the slots, and the length that it is to be padded to."""
    chunks = 2 * cp_size if cp_size > 1 else 1
    slots = [
        math.ceil((len(d) + gap) / chunks) * chunks for d, gap in zip(documents, gaps, strict=True)
    ]
    share = sum(slots) // cp_size
    return share, limit if isinstance(alignment, str) else share + -share % alignment


def pads_to_the_target(
    documents: list[list[int]],
    gaps: list[int],
    cp_size: int,
    alignment: int | str,
    limit: int,
    tokens: list[int],
) -> Breaches:
    _, target = local_lengths(documents, gaps, cp_size, alignment, limit)
    if len(tokens) != target * cp_size:
        yield len(tokens), f"the batch has {len(tokens)} tokens, not {cp_size} x {target}"


def refuses_what_cannot_fit(
    documents: list[list[int]],
    gaps: list[int],
    cp_size: int,
    alignment: int | str,
    limit: int,
    max_documents: int | None,
    tail_has_own_slot: bool,
    refusal: str | None,
) -> Breaches:
    share, target = local_lengths(documents, gaps, cp_size, alignment, limit)
    slots = len(documents) + (tail_has_own_slot and target > share)
    fits = share <= target <= limit and slots <= (max_documents or slots)
    if fits == bool(refusal):
        yield slots, f"{slots} slots of {share} tokens a rank: {refusal or 'accepted'}"


def graph_offsets_are_static(
    documents: list[list[int]], cu_seqlens_padded: list[int], max_documents: int
) -> Breaches:
    if (entries := len(cu_seqlens_padded)) != max_documents + 1:
        yield entries, f"there are {entries} offsets for at most {max_documents} documents"
    for index, slot in enumerate(lengths_of(cu_seqlens_padded)):
        if index > len(documents) and slot:
            yield index, f"the unused slot {index} has {slot} tokens"


def keys_mirror_queries(q: dict[str, object], kv: dict[str, object]) -> Breaches:
    for index, name in enumerate(q):
        if q[name] != kv[name]:
            yield index, f"{name.format('q')} is {q[name]}, {name.format('kv')} is {kv[name]}"


def gaps_are_declared(
    cu_seqlens: list[int], cu_seqlens_padded: list[int], pad_between_seqs: bool | None
) -> Breaches:
    for index, (valid, physical) in enumerate(zip(cu_seqlens, cu_seqlens_padded, strict=True)):
        if pad_between_seqs is False and valid != physical:
            yield index, f"the offsets differ ({valid}, {physical}), and pad_between_seqs is False"


def merging_keeps_documents(
    rows: list[list[list[int]]], tokens: list[int], cu_seqlens: list[int]
) -> Breaches:
    # An empty document at the end of a row cannot be told from the row's padding.
    expected = [document for row in rows for document in row if document]
    found = [tokens[start:end] for start, end in pairwise(cu_seqlens) if start != end]
    for index in range(max(len(expected), len(found))):
        if (was := expected[index : index + 1]) != (now := found[index : index + 1]):
            yield index, f"document {index} was {was}, and is now {now}"


WELL_FORMED = (
    offsets_are_int32,
    offsets_pair_up,
    offsets_rise_from_zero,
    documents_fit_their_slots,
    slots_cover_the_tensors,
    max_seqlen_covers_every_slot,
)
