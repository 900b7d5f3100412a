"""Real training. The scenarios cover each kind of parallelism against one rank."""

import pytest
from harness_support import CHECKOUT, train
from lossgap import load_trace
from lossgap.errors import BadInput
from lossgap.launch.session import Session
from lossgap.targets.resolving import resolve_target
from lossgap.verdicts.tensors.comparing import compare_traces

ROUTER_GRADIENT = "grad/decoder.layers.1.mlp.router.weight"
SHORT = {"steps": 3}


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.multi_gpu])])
def session(request):
    return request.getfixturevalue(
        "lossgap_gpu_session" if request.param == "gpu" else "lossgap_session"
    )


@pytest.fixture(scope="module")
def noise():
    return load_trace(CHECKOUT / "golden" / "data-parallel.cpu.json").noise


def test_the_same_job_twice_is_identical_and_the_recorder_changes_no_bit(session):
    variants = [{}, {"repeat": 1}, {"tensors_every": 0}]
    first, again, unwatched = session.each(lambda v: train(session, ranks=2, **v), variants)
    assert compare_traces(again, first, exact=True).verdict == "identical"
    assert [step.metrics for step in unwatched.steps] == [step.metrics for step in first.steps]
    assert not unwatched.steps[0].tensors


def test_a_trace_holds_metrics_fingerprints_and_provenance(lossgap_session):
    trace = train(lossgap_session, ranks=2)
    loss = trace.curve()
    assert loss[8] < loss[1] - 1
    assert loss[1] != round(loss[1], 7)
    assert len(trace.curve("grad norm")) == 8
    kinds = {name.partition("/")[0] for name in trace.steps[0].tensors}
    assert kinds == {"batch", "routing", "activation", "grad", "optimizer", "param"}
    # Each of 8 x 64 tokens has two routes.
    assert trace.steps[0].tensors["routing/decoder.layers.0.mlp.router"].norm == 32
    assert (trace.provenance.backend, trace.provenance.target) == (
        "gloo",
        lossgap_session.target.label,
    )
    assert "--num-experts" in trace.provenance.argv


def test_equal_tensors_have_one_digest_in_any_layout(lossgap_session):
    def weights(**layout):
        frozen = {"lr": 0, **layout.pop("flags", {})}
        step = train(lossgap_session, "tiny-dense", steps=1, flags=frozen, **layout).steps[0]
        return {
            name: t.digest
            for name, t in step.tensors.items()
            if name.startswith(("param", "batch"))
        }

    sharded = {"tensor-model-parallel-size": 2, "pipeline-model-parallel-size": 2}
    assert weights(ranks=4, flags=sharded) == weights()


@pytest.mark.parametrize("fault", ["SCALED_GRADIENT", "SWAPPED_EXPERTS", "NAN_GRADIENT"])
def test_a_planted_fault_is_named_by_step_and_tensor(lossgap_session, noise, fault):
    faulty = train(lossgap_session, advice=[f"faults:{fault}"], **SHORT)
    comparison = compare_traces(faulty, train(lossgap_session, **SHORT), noise=noise)
    assert (comparison.first_step, comparison.first_tensor) == (3, ROUTER_GRADIENT)


def test_a_replica_that_leaves_the_others_is_named(lossgap_session, noise):
    faulty = train(lossgap_session, ranks=2, advice=["faults:STRAY_REPLICA"], **SHORT)
    first = compare_traces(faulty, train(lossgap_session, **SHORT), noise=noise).differences[0]
    assert (first.step, first.name, first.rank) == (3, ROUTER_GRADIENT, 1)


def test_validation_loss_joins_its_step_and_a_users_text_is_used(lossgap_session, tmp_path):
    (tmp_path / "text").write_text("ab" * 1000)
    flags = {"eval-iters": 1, "eval-interval": 2}
    trace = train(
        lossgap_session, "tiny-dense", steps=4, flags=flags, data={"text": str(tmp_path / "text")}
    )
    held_out = trace.curve("lm loss validation")
    assert list(held_out) == [2, 4]
    assert held_out[4] < 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flags": {"hiden-size": 8}}, "no flag 'hiden-size'. Did you mean 'hidden-size'"),
        ({"flags": {"hiden-size": False}}, "no flag 'hiden-size'"),
        ({"flags": {"hidden-size": "wide"}}, "invalid int value: 'wide'"),
        ({"flags": {"tensor-model-parallel-size": 2}}, "world size .* is not divisible"),
        ({"advice": ["faults:ABSENT"]}, "advice: cannot find faults:ABSENT"),
        ({"advice": ["faults:TRAIN_STEP"]}, "neither an Around"),
    ],
)
def test_a_bad_job_is_bad_input_and_not_a_crash(lossgap_session, changes, message):
    with pytest.raises(BadInput, match=message):
        train(lossgap_session, **changes)


@pytest.mark.parametrize(
    "release",
    [
        "0.17.1",
        *(
            pytest.param(v, marks=pytest.mark.nightly)
            for v in ("0.18.0", "0.18.2", "0.19.0", "0.19.2", "0.20.1")
        ),
    ],
)
def test_every_release_trains_to_the_golden(release):
    with Session(resolve_target(release), "cpu") as session:
        trace = train(session, ranks=2)
    assert compare_traces(
        trace, load_trace(CHECKOUT / "golden" / "data-parallel.cpu.json")
    ).verdict.holds


def test_overlapped_experts_are_recorded_without_their_activations(lossgap_session):
    flags = {"bf16": True, "expert-model-parallel-size": 2}
    flags |= {"overlap-moe-expert-parallel-comm": True}
    trace = train(lossgap_session, "hunt-moe", ranks=2, steps=1, flags=flags)
    assert trace.failure is None
    assert trace.kinds == ["batch", "grad", "optimizer", "param", "buffer"]


@pytest.mark.gpu
def test_late_gathered_weights_are_read_where_the_optimizer_keeps_remainders(lossgap_gpu_session):
    session = lossgap_gpu_session
    if reason := session.unmet_need(["transformer-engine"]):
        pytest.skip(reason)
    flags = dict.fromkeys(("bf16", "use-distributed-optimizer", "overlap-grad-reduce"), True)
    flags["use-precision-aware-optimizer"] = True
    late, prompt = session.each(
        lambda more: train(session, "hunt-dense", flags=flags | more),
        [{"overlap-param-gather": True}, {}],
    )
    assert compare_traces(late, prompt, exact=True).verdict == "identical"
