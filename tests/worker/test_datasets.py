"""Megatron's own datasets are held to the definition of a sample."""

import pytest
from harness_support import train
from lossgap.verdicts.tensors.invariants import audit

GPT = {"data": {"dataset": "gpt"}}


def test_healthy_samples_are_counted_and_recorded(lossgap_session):
    trace = train(lossgap_session, "hunt-dense", **GPT)
    found = audit(trace)
    assert (trace.failure, found.breaches, found.unchecked) == (None, {}, {})
    assert found.counts["samples"] > 100
    assert [name for name in trace.steps[0].tensors if name.startswith("batch/")] == [
        f"batch/{name}" for name in ("tokens", "labels", "loss_mask", "position_ids")
    ]


@pytest.mark.parametrize(
    ("fault", "changes", "tensor", "note"),
    [
        ("STALE_MASK", GPT, "loss_mask", "validation sample"),
        ("UNSHIFTED_LABELS", GPT, "tokens", "no run of its file's documents"),
        ("NO_RESET", GPT | {"flags": {"reset-position-ids": True}}, "position_ids", "training"),
        ("REPEATED_SAMPLES", GPT, "tokens", "more often than"),
        ("ONE_SIDED_BLEND", {"data": {"dataset": "gpt", "blend": [2, 1]}}, "tokens", "its share"),
        ("LOSS_ON_PROMPTS", {"data": {"dataset": "sft"}}, "loss_mask", "training sample 0"),
    ],
)
def test_a_fault_in_a_dataset_breaks_the_invariant(lossgap_session, fault, changes, tensor, note):
    trace = train(lossgap_session, "hunt-dense", advice=[f"input_faults:{fault}"], **changes)
    breaches = audit(trace).breaches
    assert list(breaches) == ["samples"]
    assert breaches["samples"].name == f"batch/{tensor}"
    assert note in breaches["samples"].note
