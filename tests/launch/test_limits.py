"""What the machine lacks is not blamed on Megatron."""

import pytest
from lossgap.launch.limits import limit_reached, oom_kills
from lossgap.traces.schema import Failure


@pytest.mark.parametrize(
    ("message", "limited"),
    [
        (
            "NCCL error: unhandled cuda error\nLast error:\nFailed to CUDA calloc async 4 bytes",
            True,
        ),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("CUDA error: out of memory", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_a_full_gpu_is_a_limit_whichever_library_says_so(tmp_path, message, limited):
    failure = Failure(rank=0, error="RuntimeError", message=message)
    assert bool(limit_reached(failure, tmp_path, oom_kills())) == limited
