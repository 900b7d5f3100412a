"""Each invariant holds of real Megatron, and is broken by a fault planted in it."""

import json

import pytest
from harness_support import SUPPORT, lossgap
from lossgap.differential.judging import Policy, Side, judge, judge_alone
from lossgap.errors import LossgapError
from lossgap.jobs.loading import base_job, vary
from lossgap.launch.runs import Run
from lossgap.report.terminal import counts_text
from lossgap.verdicts.tensors.demands import Demands

RECIPE = {"weight-decay": 0.1, "clip-grad": 0.5, "lr-decay-style": "cosine", "min-lr": 1e-3}
BF16 = {"flags": {"bf16": True}}


def side(session, *faults, base="hunt-dense", demands=None, **changes):
    job = vary(base_job(base), flags=RECIPE, advice=[f"faults:{fault}" for fault in faults])
    return Side(
        session, Run(vary(job, **changes), paths=(str(SUPPORT),), demands=demands or Demands())
    )


def breaches(comparison):
    return {each.invariant: each for each in comparison.differences}


def test_a_healthy_run_keeps_all_of_them_and_counts_each(lossgap_session):
    flags = {"bf16": True, "lr-warmup-iters": 1, "decoupled-lr": 0.02, "decoupled-min-lr": 0.01}
    flags |= {"log-num-zeros-in-grad": True}
    changes = {"ranks": 2, "steps": 3, "resume": {"at": 2}, "flags": flags}
    found = judge_alone(side(lossgap_session, base="hunt-moe", **changes), replay=False).comparison
    assert (found.verdict, found.differences, found.unchecked) == ("as-required", [], {})
    assert [name.removeprefix("invariant/") for name in found.compared] == [
        *("initialised", "reload", "dtypes", "causality", "gradient", "replicas", "norm", "zeros"),
        *("hyperparameters", "moves", "update", "cast"),
    ]


@pytest.mark.parametrize(
    ("fault", "changes", "broken", "where"),
    [
        ("NO_GRADIENT", {}, "gradient", "grad/decoder.final_layernorm.weight"),
        ("NO_STEP", {}, "moves update", "param/embedding.word_embeddings.weight"),
        ("WRONG_NORM", {}, "norm", "grad norm"),
        ("ONE_MORE_ZERO", {"flags": {"log-num-zeros-in-grad": True}}, "zeros", "num zeros"),
        ("UNSET_WEIGHT", {"base": "hunt-moe"}, "initialised", "param/decoder.layers.0.mlp.router"),
        ("HASTY_STEP", BF16, "update", "param/embedding.word_embeddings.weight"),
        ("NO_DECAY", {}, "update", "param/embedding.word_embeddings.weight"),
        ("NO_CLIPPING", {}, "update", "optimizer/embedding.word_embeddings.weight.exp_avg"),
        ("WRONG_SCHEDULE", {}, "hyperparameters", "learning rate"),
        ("TRUNCATED_CAST", BF16, "cast", "param/embedding.word_embeddings.weight"),
        ("BF16_REDUCTION", BF16, "dtypes", "grad/embedding.word_embeddings.weight"),
        ("LOSSY_LOAD", {"resume": {"at": 1}}, "reload", "optimizer/embedding.word_embeddings"),
        ("SEES_THE_FUTURE", BF16, "causality", "activation/decoder.layers.0"),
        ("SEES_ITS_NEIGHBOUR", {}, "causality", "activation/decoder.layers.0"),
        ("RACE", {}, "replay", "grad/decoder.final_layernorm.weight"),
    ],
)
def test_a_fault_breaks_its_own_invariant_and_no_other(
    lossgap_session, fault, changes, broken, where
):
    found = judge_alone(side(lossgap_session, fault, **changes)).comparison
    assert found.verdict == "diverged"
    assert list(breaches(found)) == broken.split()
    assert found.first_tensor.startswith(where)


def test_replicas_that_differ_on_both_sides_fail_runs_with_the_same_bits(lossgap_session):
    job = side(lossgap_session, "UNEQUAL_REPLICAS", ranks=2)
    found = judge(job, job, Policy(exact=True)).comparison
    assert (found.verdict, found.first_step) == ("diverged", 1)
    assert (breaches(found)["replicas"].name, breaches(found)["replicas"].rank) == (
        "grad/decoder.final_layernorm.weight",
        1,
    )


def test_a_breach_in_the_reference_counts_and_says_so(lossgap_session):
    sides = side(lossgap_session), side(lossgap_session, "WRONG_SCHEDULE")
    found = judge(*sides, Policy(screening=True)).comparison
    assert breaches(found)["hyperparameters"].note.startswith("in the reference, it is 0.010001 ")


def test_what_a_stored_run_broke_as_well_is_no_difference_from_it(lossgap_session):
    job = side(lossgap_session, "WRONG_SCHEDULE")
    found = judge(job, job.trace()).comparison
    assert found.verdict == "identical"
    assert found.notes == ["both sides break the invariant 'hyperparameters'"]


def test_an_unknown_optimizer_is_said_to_be_unchecked(lossgap_session):
    found = judge_alone(side(lossgap_session, "HOMEMADE_OPTIMIZER"), replay=False).comparison
    assert found.unchecked == {"update": "lossgap does not know the rule of faults.Homemade"}
    assert "invariant/update" not in found.compared
    assert found.compared["invariant/moves"]
    assert counts_text(found) == "7 invariants; not checked: update"


def test_a_tensor_of_an_unknown_type_is_an_error_that_names_it(lossgap_session):
    with pytest.raises(LossgapError, match=r"buffer/decoder\.opaque, which is a Opaque"):
        side(lossgap_session, "OPAQUE_BUFFER").trace()


def test_a_waived_invariant_is_said_to_be_unchecked(lossgap_session):
    job = side(lossgap_session, "NO_GRADIENT", demands=Demands(invariants={"gradient": False}))
    found = judge_alone(job, replay=False).comparison
    assert (found.verdict, list(found.unchecked)) == ("as-required", ["gradient"])


@pytest.mark.parametrize(
    "flags",
    [
        {"optimizer": "sgd", "lr-decay-style": "inverse-square-root", "lr-warmup-iters": 1},
        {"fp16": True, "initial-loss-scale": 2**18, "hysteresis": 1, "lr-warmup-fraction": 0.3}
        | {"lr-decay-style": "WSD", "lr-wsd-decay-iters": 4, "weight-decay-incr-style": "cosine"}
        | {"start-weight-decay": 0.1, "end-weight-decay": 0.5},
    ],
    ids=["sgd", "fp16 with skipped steps"],
)
def test_other_recipes_raise_no_alarm(lossgap_session, flags):
    found = judge_alone(side(lossgap_session, steps=6, flags=flags), replay=False).comparison
    assert (found.differences, found.unchecked) == ([], {})
    assert found.compared["invariant/update"] > 50


@pytest.mark.nightly
def test_record_judges_a_job_on_request(tmp_path):
    (tmp_path / "faults.py").write_text((SUPPORT / "faults.py").read_text())
    (tmp_path / "job.yaml").write_text("base: hunt-dense\nadvice: ['faults:HASTY_STEP']")
    words = ("record", "job.yaml", "-o", "trace.json", "--device", "cpu", "--invariants", "--json")
    done = lossgap(*words, cwd=tmp_path)
    assert done.returncode == 1
    assert json.loads(done.stdout)["invariants"]["differences"][0]["invariant"] == "update"
