from types import SimpleNamespace

import numpy as np
import pytest
from lossgap.fixes.thd_padding import misdescribed


def params(valid, physical, **changes):
    fields = {
        "cu_seqlens_q": np.array(valid),
        "cu_seqlens_kv": np.array(valid),
        "cu_seqlens_q_padded": np.array(physical),
        "cu_seqlens_kv_padded": np.array(physical),
        "max_seqlen_q": 12,
        "max_seqlen_kv": 12,
        "pad_between_seqs": None,
    }
    return SimpleNamespace(**fields | changes)


@pytest.mark.parametrize(
    "described", [params([0, 3, 10], [0, 4, 16]), params([0, 3, 10, 10], [0, 4, 12, 16])]
)
def test_both_tail_modes_are_accepted(described):
    assert misdescribed(described, [3, 7], 16) is None


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        (params([0, 3, 10, 14], [0, 4, 12, 16]), "14 positions count as valid"),
        (params([0, 4, 12], [0, 4, 16]), "12 positions count as valid"),
        (params([0, 3, 10], [0, 4, 12]), "do not cover 16"),
        (params([0, 3, 10], [0, 4, 16], cu_seqlens_kv=np.array([0, 4, 16])), "queries and keys"),
        (params([0, 3, 10], [0, 4, 16], max_seqlen_kv=8), "max_seqlen"),
        (params([0, 3, 10], [0, 4, 16], pad_between_seqs=False), "no gaps"),
    ],
)
def test_each_broken_invariant_is_named(described, expected):
    assert expected in misdescribed(described, [3, 7], 16)
