import json
import math

import pytest
from harness_support import CHECKOUT, flat_noise, made_up_trace
from hypothesis import given
from hypothesis import strategies as st
from lossgap import load_trace
from lossgap.errors import BadInput
from lossgap.traces.storage import plain, save_trace


@given(st.floats())
def test_every_float_survives_as_strict_json(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "float.json"
    trace = made_up_trace(1)
    trace.steps[0].metrics["lm loss"] = value
    save_trace(trace, path)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    loaded = load_trace(path).curve()[1]
    assert loaded == value or (math.isnan(loaded) and math.isnan(value))


def test_a_golden_of_format_1_opens_whole():
    path = CHECKOUT / "tests" / "samples" / "golden-format-1.json"
    assert {"format": 1, **plain(load_trace(path))} == json.loads(path.read_text())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.clear(), "no 'format' key"),
        (lambda d: d.update(format=2), "format 2 is unknown"),
        (lambda d: d.pop("steps"), "missing required field `steps`"),
        (lambda d: d["steps"].reverse(), "out of order"),
        (lambda d: d["steps"][0]["metrics"].update({"lm loss": None}), "got `null`"),
        (lambda d: d["steps"][0]["tensors"]["grad/weight"]["sketch"].pop(), "wrong length"),
        (lambda d: d["noise"]["steps"].pop(), "one scale for each step"),
        (lambda d: d["noise"].update(threshold="nan"), "not finite"),
    ],
)
def test_a_damaged_trace_is_refused_with_the_cause(tmp_path, damage, message):
    document = {"format": 1, **plain(made_up_trace(noise=flat_noise(made_up_trace())))}
    damage(document)
    (tmp_path / "t.json").write_text(json.dumps(document))
    with pytest.raises(BadInput, match=message):
        load_trace(tmp_path / "t.json")


@pytest.mark.parametrize(
    ("text", "message"), [("", "is empty"), ('{"format": 1, "st', "not a lossgap")]
)
def test_an_empty_or_cut_off_file_is_refused(tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_trace(tmp_path / "t.json")
