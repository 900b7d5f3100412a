"""Context-parallel shards. `shards[rank]` is that rank's part of `whole`."""

from itertools import pairwise

from lossgap.properties.invariants import Breaches


def shards_are_equal_in_size(shards: list[list[int]], whole: list[int]) -> Breaches:
    for rank, shard in enumerate(shards):
        if len(shard) * len(shards) != len(whole):
            yield rank, f"rank {rank} of {len(shards)} has {len(shard)} of {len(whole)} tokens"


def shards_zigzag(
    shards: list[list[int]], whole: list[int], cu_seqlens_padded: list[int]
) -> Breaches:
    for rank, shard in enumerate(shards):
        expected = []
        for start, end in pairwise(cu_seqlens_padded):
            size = (end - start) // (2 * len(shards))
            expected += whole[start + rank * size : start + (rank + 1) * size]
            expected += whole[end - (rank + 1) * size : end - rank * size]
        expected = expected if len(shards) > 1 else whole
        for index, (found, wanted) in enumerate(zip(shard, expected, strict=False)):
            if found != wanted:
                yield index, f"position {index} of rank {rank} holds {found}, not {wanted}"


def mask_is_sliced_with_tokens(shards: list[list[int]], masks: list[list[bool]]) -> Breaches:
    for rank, (shard, mask) in enumerate(zip(shards, masks, strict=True)):
        if mask != [token == 0 for token in shard]:
            yield rank, f"rank {rank} has the tokens {shard} (0 pads), and padding_mask {mask}"


def layouts_convert_into_each_other(layouts: list[dict[str, list[int]]]) -> Breaches:
    for rank, seen in enumerate(layouts):
        for name in "zigzag", "contiguous":
            if (converted := seen[f"to_{name}"]) != seen[name]:
                yield rank, f"rank {rank} converts to {name} {converted}, but slices {seen[name]}"
