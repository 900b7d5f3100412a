"""The one judge, on real runs."""

import pytest
from lossgap.bisection.git_step import try_alone
from lossgap.bisection.subjects import subject_of
from lossgap.scenarios.loading import load_scenario
from lossgap.scenarios.running import run_scenario

NUDGE = """
import os, torch
from lossgap import Around

def nudge(loss, losses):
    # A draw for each token: one for all rounds to so few values that a rerun often has the same.
    return loss(losses=losses * (1 + 2e-7 * torch.rand(losses.shape, generator=dice())))

def dice():
    return torch.Generator().manual_seed(os.getpid())

UNREPEATABLE = Around("lossgap.worker.mcore.feeding:masked_loss", nudge)
"""


@pytest.mark.parametrize(
    ("advice", "outcome", "answer"),
    [("[]", "failed", "bad"), ("['nudge:UNREPEATABLE']", "passed", "good")],
)
def test_run_and_bisect_ask_for_bits_only_of_a_reference_that_repeats_them(
    lossgap_session, tmp_path, advice, outcome, answer
):
    (tmp_path / "nudge.py").write_text(NUDGE)
    (tmp_path / "exact.yaml").write_text(
        f"job: {{base: tiny-dense, steps: 1, advice: {advice},\n"
        "  flags: {deterministic-mode: false}}\n"
        "reference: {flags: {micro-batch-size: 4}}\nexact: true"
    )
    scenario = load_scenario(tmp_path / "exact.yaml")
    assert run_scenario(lossgap_session, scenario).outcome == outcome
    assert try_alone(lossgap_session, subject_of(scenario, "cpu")).answer == answer
