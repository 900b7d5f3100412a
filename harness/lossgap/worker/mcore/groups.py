"""Process groups, found through a file so that no port has to be chosen."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from megatron.core import parallel_state
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed

from lossgap.patching import Around
from lossgap.worker.cpu.redirect import with_uneven_shares
from lossgap.worker.process import context

# Most of a job's collectives are in these, and Megatron waits for nearly all of them at once.
_BUSIEST = {
    "TENSOR_MODEL_PARALLEL_GROUP",
    "TENSOR_AND_CONTEXT_PARALLEL_GROUP",
    "EXPERT_MODEL_PARALLEL_GROUP",
    "EXPERT_TENSOR_PARALLEL_GROUP",
    "EXPERT_TENSOR_AND_MODEL_PARALLEL_GROUP",
}


@contextmanager
def busiest_on_gloo() -> Iterator[None]:
    """On a shared GPU, a kernel of NCCL's spins away its time slice as it waits for its peer."""

    def choose(make: Callable[..., Any], ranks: Any, group_desc: str | None = None) -> Any:
        # A sum of two has the same bits in any library.
        moved = group_desc in _BUSIEST and len(ranks) == 2
        return make(backend="gloo", pg_options=None) if moved else make()

    with (
        Around("torch.distributed:new_group", choose).applied(),
        mock.patch.multiple(torch.distributed, **with_uneven_shares()),
    ):
        yield


def rendezvous() -> Any:
    me = context.current()
    return torch.distributed.FileStore(str(me.folder / "rendezvous"), me.ranks)


def start_model_parallel(seed: int = 1234, **sizes: int) -> None:
    """For probes and checks that use Megatron's modules without its training loop."""
    me = context.current()
    if me.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "nccl" if me.device == "cuda" else "gloo"
    torch.distributed.init_process_group(
        backend, store=rendezvous(), rank=me.rank, world_size=me.ranks
    )
    parallel_state.initialize_model_parallel(**sizes)
    torch.manual_seed(seed)
    model_parallel_cuda_manual_seed(seed)
