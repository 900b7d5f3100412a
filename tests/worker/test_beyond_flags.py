"""Evaluation, checkpoint arguments, process groups and arguments: each can show a fault."""

import pytest
from harness_support import train
from lossgap.errors import BadInput, CannotRun
from lossgap.families.planning import plan_of
from lossgap.jobs.loading import base_job, vary
from lossgap.jobs.writing import keys_between
from lossgap.verdicts.tensors.comparing import compare_traces
from msgspec.structs import replace

EVALUATING = {"eval-iters": 1, "eval-interval": 1}
SMOOTHING = {"vocab_parallel_cross_entropy.label_smoothing": 0.1}


@pytest.fixture
def run(lossgap_session):
    def run(*faults, **changes):
        advice = [f"input_faults:{fault}" for fault in faults]
        return train(lossgap_session, "hunt-dense", advice=advice, **changes)

    return run


def first_difference(trace, reference):
    comparison = compare_traces(trace, reference)
    assert comparison.verdict == "diverged", comparison
    return comparison.differences[0].step, comparison.differences[0].name


def test_an_evaluation_that_disturbs_training_differs_from_none(run):
    dropout = {"hidden-dropout": 0.1}
    faulty = run("EVALUATION_DRAWS", flags=dropout | EVALUATING)
    assert first_difference(faulty, run(flags=dropout)) == (2, "activation/decoder.layers.0")


def test_the_validation_loss_is_compared_where_both_jobs_evaluate(run):
    faulty, healthy = run("UNREDUCED_VALIDATION", ranks=2, flags=EVALUATING), run(flags=EVALUATING)
    assert first_difference(faulty, healthy) == (1, "lm loss validation")
    assert compare_traces(healthy, run()).verdict == "identical"
    lost = replace(run(), job=healthy.job)
    assert compare_traces(lost, healthy).reason == "the run lacks lm loss validation at step 1"


def test_an_argument_that_the_checkpoint_does_not_bring_shows(run):
    flags = {"rotary-base": 100}
    faulty = run("FORGOTTEN_ARGUMENT", flags=flags, resume={"at": 1}, checkpoint_args=True)
    assert first_difference(faulty, run(flags=flags)) == (2, "activation/decoder.layers.0")


def test_a_fallback_to_parallel_state_shows_only_with_own_groups(run):
    split = {"ranks": 2, "flags": {"tensor-model-parallel-size": 2}}
    assert compare_traces(run("GLOBAL_GROUP", **split), run()).verdict == "within-noise"
    faulty = run("GLOBAL_GROUP", groups="own", **split)
    assert first_difference(faulty, run()) == (1, "activation/decoder.layers.0")


@pytest.mark.parametrize(
    ("changes", "first"),
    [
        ({"arguments": {"GPTModel.rotary_base": 100}}, "activation/decoder.layers.0"),
        ({"arguments": {"TransformerConfig.softmax_scale": 2.0}}, "activation/decoder.layers.0"),
        ({"arguments": SMOOTHING}, "grad/output_layer.weight"),
    ],
)
def test_an_argument_reaches_megatron(run, changes, first):
    assert first_difference(run(**changes), run()) == (1, first)


def test_the_loss_from_logits_has_the_formula_of_label_smoothing(run):
    comparison = compare_traces(run(arguments=SMOOTHING), run(arguments=SMOOTHING, loss="logits"))
    assert comparison.verdict == "within-noise"


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("GPTModel.paralel_output", "has no GPTModel.paralel_output. Did you mean"),
        ("megatron.core.transformer.moe.router:TopKRouter.config", "never made the call"),
    ],
)
def test_an_argument_that_has_no_effect_does_not_pass(run, key, message):
    with pytest.raises(CannotRun, match=message):
        run(steps=1, arguments={key: False})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arguments": {"parallel_output": False}}, "expected OWNER.argument"),
        ({"arguments": {"GptModel.parallel_output": False}}, "Did you mean 'GPTModel'"),
        ({"data": {"dataset": "gpt", "layout": "padded"}}, "makes its own rows"),
        ({"data": {"dataset": "sft", "blend": [1, 1]}}, "needs the dataset 'gpt'"),
        ({"data": {"dataset": "gpt"}}, "refuses 'data.dataset'"),
        ({"arguments": SMOOTHING}, "refuses 'vocab_parallel_cross_entropy.label_smoothing'"),
    ],
)
def test_what_cannot_be_run_or_modelled_is_refused(changes, message):
    with pytest.raises(BadInput, match=message):
        plan_of(vary(base_job("tiny-dense"), **changes))


def test_arguments_are_merged_removed_and_written_back():
    plain = base_job("hunt-dense")
    both = vary(vary(plain, arguments=SMOOTHING), arguments={"GPTModel.parallel_output": False})
    assert len(both.arguments) == 2
    assert vary(both, **keys_between(both, plain, "hunt-dense")).hash() == plain.hash()
