"""Checks and Hypothesis strategies for packed batches and routers. Neither needs torch."""

from lossgap.properties.checks import check_cp_shards, check_packed_batch, check_routing
from lossgap.properties.invariants import InvariantError

__all__ = ["InvariantError", "check_cp_shards", "check_packed_batch", "check_routing"]
