"""Each kind of collective, through the host. Runs on two ranks."""

import time

import torch
from lossgap.worker.mcore.groups import start_model_parallel
from lossgap.worker.process.staging import staged_collectives
from torch import distributed


def arrivals():
    """What the tensor holds well after each call, and then after the wait."""
    start_model_parallel()
    rank = distributed.get_rank()

    def own(length):
        return torch.full((length,), rank + 1.0, device=torch.cuda.current_device())

    calls = {
        "sum": lambda t: distributed.all_reduce(t, async_op=True),
        "min": lambda t: distributed.all_reduce(t, distributed.ReduceOp.MIN, async_op=True),
        "broadcast": lambda t: distributed.broadcast(t, 0, async_op=True),
        "gather": lambda t: distributed.all_gather_into_tensor(t, own(1), async_op=True),
        "reduce and scatter": lambda t: distributed.reduce_scatter_tensor(t, own(4), async_op=True),
        "all to all": lambda t: distributed.all_to_all_single(t, own(2), async_op=True),
        "receive": lambda t: distributed.irecv(t, 0) if rank else distributed.isend(t, 1),
    }
    seen = {}
    with staged_collectives(graphed=False):
        for name, call in calls.items():
            work = call(tensor := own(2))
            time.sleep(0.05)
            before = tensor.tolist()
            work.wait()
            seen[name] = [before, tensor.tolist()]
    return seen


def on_a_side_stream():
    """What the main stream reads of a sum without waiting for the side stream, and with."""
    start_model_parallel()
    side, seen = torch.cuda.Stream(), []
    with staged_collectives(graphed=False):
        # The first round loads the kernels, which takes longer than the lag.
        for waits in (True, False, True):
            tensor, read = torch.ones(2, device="cuda"), torch.zeros(2, device="cuda")
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                distributed.all_reduce(tensor)
            if waits:
                torch.cuda.current_stream().wait_stream(side)
            seen.append(read.copy_(tensor).tolist())
    return seen[1:]


def gathered_together():
    """FP8 weights are gathered as bytes, in one call with the bf16 ones."""
    start_model_parallel()
    rank = distributed.get_rank()
    parts = [torch.full((1,), rank + 1, dtype=torch.uint8), torch.full((1,), rank + 0.5)]
    wholes = [part.new_zeros(2) for part in parts]
    with staged_collectives(graphed=False), distributed._coalescing_manager():
        for whole, part in zip(wholes, parts, strict=True):
            distributed.all_gather_into_tensor(whole, part)
    return [whole.tolist() for whole in wholes]
