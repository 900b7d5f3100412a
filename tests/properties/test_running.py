from dataclasses import replace
from pathlib import Path

import pytest
from lossgap.errors import BadInput
from lossgap.properties.catalog import PROPERTIES
from lossgap.properties.model import PropertyResult
from lossgap.properties.running import run_property
from lossgap.properties.test_target import expected_failure
from lossgap.targets.model import Target

RELEASE = Target(spec="", form="release", root=Path(), version="0.20.1", label="", identity="")
HOLDS = PropertyResult(outcome="holds")
KNOWN = PropertyResult(outcome="fails", broken="mask_is_sliced_with_tokens is broken at index 0")


@pytest.mark.parametrize("aspect", ["routes", "conservation", "content"])
def test_the_padding_properties_hold_with_the_fix_on(aspect, lossgap_session):
    name = f"router-padding-{aspect}"
    result = run_property(lossgap_session, name, switches={"router-padding-capacity": "on"})
    assert (result.outcome, result.examples) == ("holds", PROPERTIES[name].examples), result.message


@pytest.mark.parametrize("name", ["mxfp8-guard-refuses", "mxfp8-guard-accepts"])
def test_the_whole_truth_table_holds_with_the_guard_on(name, lossgap_session):
    result = run_property(lossgap_session, name, switches={"mxfp8-gather-guard": "on"})
    if result.outcome == "cannot-run":
        pytest.skip(result.message)
    assert (result.outcome, result.examples) == ("holds", 32), result.message


def test_the_token_counts_fail_with_their_fix_off(lossgap_session):
    switches = {"expert-bias-padding-mask": "off"}
    result = run_property(lossgap_session, "router-state", switches=switches)
    assert result.outcome == "fails"
    assert "RuntimeError" in result.broken


def test_a_failure_is_shrunk(lossgap_session):
    result = run_property(lossgap_session, "router-padding-routes")
    if result.outcome == "holds":
        pytest.skip("this target has the fix")
    assert "'logits': [[0.0, 0.0]], 'padding_mask': [True]" in result.message


def test_a_gpu_property_cannot_run_on_the_cpu(lossgap_session):
    result = run_property(lossgap_session, "thd-attention")
    assert result.outcome == "cannot-run"
    assert "needs a GPU" in result.message


def test_a_missing_function_is_named(lossgap_session):
    # No target has both ways to pad for context parallelism.
    results = [run_property(lossgap_session, n) for n in ("cp-dummy-tail", "cp-padding-mask")]
    reasons = [result.message for result in results if result.outcome == "cannot-run"]
    assert reasons
    assert all("cannot find megatron.core." in reason for reason in reasons)


def test_unknown_names_are_bad_input(lossgap_session):
    with pytest.raises(BadInput, match="Did you mean 'packing'"):
        run_property(lossgap_session, "paking")
    with pytest.raises(BadInput, match="Did you mean 'nightly'"):
        run_property(lossgap_session, "packing", profile="night")


@pytest.mark.parametrize(
    ("target", "result", "expected"),
    [
        (RELEASE, KNOWN, True),
        (RELEASE, HOLDS, True),
        (RELEASE, replace(KNOWN, broken="KeyError: 'tokens'"), False),
        (replace(RELEASE, version="0.21.0"), KNOWN, False),
        (replace(RELEASE, form="checkout"), KNOWN, True),
        (replace(RELEASE, form="checkout"), HOLDS, False),
    ],
)
def test_only_the_known_failure_is_expected(target, result, expected):
    assert bool(expected_failure(PROPERTIES["cp-padding-mask"], target, result)) == expected
