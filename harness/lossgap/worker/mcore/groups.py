"""Process groups, found through a file so that no port has to be chosen."""

import os
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed

from lossgap.worker.process import context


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
