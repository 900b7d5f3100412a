"""Fingerprints of awkward matrices, by torch's operators and by the kernel. Runs on a rank."""

import torch
from lossgap.worker.fingerprints import FUSED_FROM, Axis, Collector, PlainSums
from lossgap.worker.fused_sums import FusedSums

SPECIAL = [-0.0, float("nan"), float("inf"), -float("inf"), 1e-42, 3e38]


def matrices(device):
    torch.manual_seed(0)
    wide = torch.randn(5, 1100)
    wide[2, 300:306] = torch.tensor(SPECIAL)
    wide[2, 305] = 7.0
    for matrix in (
        wide,
        torch.tensor([SPECIAL]),
        torch.randn(37, 48).bfloat16(),
        torch.randn(9, 1).half(),
        torch.randn(20, 6).t(),
        torch.rand(11, 4) > 0.5,
        torch.arange(-6, 6).view(3, 4),
        torch.empty(0, 4),
    ):
        yield matrix.to(device)


def axes_of(matrix):
    rows, columns = (3 * torch.arange(n, device=matrix.device) + 5 for n in matrix.shape)
    return Axis(rows, "rows"), Axis(columns, "columns")


def both_ways(programs, rounds):
    device = torch.device(torch.cuda.current_device())
    ways = PlainSums(), FusedSums(device, programs)
    for matrix in list(matrices(device)) * rounds:
        for sums in ways:
            sums.add(matrix, *axes_of(matrix))
    return [sums.take() for sums in ways]


def around_a_large_tensor():
    """The collector changes to the kernel half way through a step."""
    small, large = torch.randn(2, 3).cuda(), torch.randn(FUSED_FROM // 64, 64).cuda()
    collector, plain = Collector(), PlainSums()
    for matrix in (small, large, small):
        collector.add("x", matrix, axes_of(matrix), shape=tuple(matrix.shape))
        plain.add(matrix, *axes_of(matrix))
    digests = [shard.digest for shard in collector.take()]
    return digests, [count[0] for count in plain.take()[0]], collector._fused is not None
