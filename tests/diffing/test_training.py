"""`lossgap diff` on a real Megatron with planted changes."""

import json
import re
from itertools import islice, permutations
from xml.etree import ElementTree

import pytest
from harness_support import lossgap
from lossgap.differential.judging import Side
from lossgap.diffing import outcomes
from lossgap.diffing.hunks import Patch
from lossgap.diffing.mixing import Mixer
from lossgap.diffing.reach import Line
from lossgap.diffing.running import Request, run_diff
from lossgap.diffing.trying import Trier, may_guess
from lossgap.files import cache_folder
from lossgap.hunt.factors import load_factors
from lossgap.launch.options import options_of
from lossgap.report.diff_text import diff_text
from lossgap.scenarios.loading import find_scenarios
from lossgap.targets.resolving import resolve_target
from lossgap.verdicts.tensors.noise import BrokenReference
from repositories import Clone, copy_of

CACHE = cache_folder("")
CORE = "megatron/core/"
ATTENTION = CORE + "transformer/dot_product_attention.py"
ROUTER = CORE + "transformer/moe/moe_utils.py"
ENTROPY = CORE + "ops/loss/cross_entropy.py"
MLP = CORE + "transformer/mlp.py"
DATASET = CORE + "datasets/gpt_dataset.py"
SAMPLING = CORE + "inference/sampling_params.py"

WRONG_SCALE = (ATTENTION, "alpha=self.softmax_scale,", "alpha=self.softmax_scale * 1.01,")
ROUNDED_SCALE = (ATTENTION, "alpha=self.softmax_scale,", "alpha=self.softmax_scale * (1 + 1e-7),")
WRONG_Z_LOSS = (ROUTER, "torch.square(logsum)", "torch.abs(logsum)")
WRONG_GRADIENT = (ENTROPY, "-= softmax_update", "-= 0.9 * softmax_update")
HARMLESS = (MLP, "        return output, output_bias", "        return 1 * output, output_bias")
CRASH = (MLP, "        return output, output_bias", "        return output, output_bias, None")
INFERENCE = (SAMPLING, "setattr(self, key, value)", "setattr(self, key, value or None)")
SHARED_LOSS_MASK = (DATASET, "self.cached_loss_mask.clone()", "self.cached_loss_mask")
WIDER_DRAW = (CORE + "utils.py", "math.sqrt(multiplier * num_layers)", "math.sqrt(num_layers)")
UNTAGGED_EMBEDDING = (
    CORE + "models/common/language_module/language_module.py",
    "if (self.pre_process or getattr(self, 'mtp_process', False)) and",
    "if self.pre_process and",
)


def edit(root, file, old, new):
    """Returns the line's number."""
    before, found, after = (root / file).read_text().partition(old)
    assert found
    (root / file).write_text(before + new + after)
    return before.count("\n") + 1


@pytest.fixture
def fork(tmp_path, lossgap_session):
    return copy_of(lossgap_session.target, tmp_path / "my fork")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    file = tmp_path_factory.mktemp("scenarios") / "small.yaml"
    file.write_text("job: {base: hunt-moe}")
    return file


@pytest.fixture
def diff(lossgap_session, fork, job):
    with_fork = []

    def run(*, backwards=False, **options):
        with_fork[:] = with_fork or [lossgap_session.on(resolve_target(str(fork)))]
        sides = [lossgap_session, *with_fork][:: -1 if backwards else 1]
        return run_diff(*sides, Request(scenarios=find_scenarios([str(job)]), **options))

    yield run
    for session in with_fork:
        session.close()


def places(entries):
    return [(entry.file, entry.lines) for entry in entries]


def test_a_guarded_fault_is_reached_and_told_from_the_lines_beside_it(fork, diff):
    line, unseen = edit(fork, *WRONG_Z_LOSS), edit(fork, *INFERENCE)
    found = diff()
    assert (found.verdict, found.exit_code) == ("changed", 1)
    assert [(job.name, job.outcome) for job in found.jobs] == [
        ("small+z-loss", "changed"),
        ("small", "identical"),
    ]
    assert places(found.culprits) == [(ROUTER, [line])]
    origin = found.causes[0].origin
    assert (origin.module, origin.during) == ("decoder.layers.1.mlp.router", "backward")
    assert places(found.unexecuted) == [(SAMPLING, [unseen])]
    assert found.unexecuted[0].reason == "inference only"

    untried = diff(tries=0)
    assert (untried.verdict, untried.exit_code) == ("not-executed", 3)


def test_no_flag_is_guessed_that_starts_a_service_or_names_a_file(lossgap_session):
    guessed = {name for o in options_of(lossgap_session) if may_guess(o) for name in o.names}
    assert {"qk-layernorm", "moe-z-loss-coeff", "eval-iters", "weight-decay"} <= guessed
    services = "server|wandb|logger|otel|tensorboard|^rl-|-rl-|ft-package|inprocess|^save$|-dir$"
    assert [name for name in guessed if re.search(services, name)] == []


def test_a_line_that_ran_is_tried_with_what_it_names_and_what_its_readers_need(
    lossgap_session, fork
):
    line = edit(fork, *UNTAGGED_EMBEDDING)
    patch = Patch(lossgap_session.target, resolve_target(str(fork)))
    options = options_of(lossgap_session)
    trier = Trier(patch, Mixer(load_factors(), lossgap_session, options), [options, options])
    levels = load_factors().levels
    mixes = islice(trier.around([Line(patch.hunks[0], line, "executed")], [], levels), 4)
    wanted = {"mtp-num-layers", "pipeline-model-parallel-size", "decoupled-lr"}
    assert any(wanted <= mix.job.flags.keys() for mix in mixes)


def test_a_line_that_needs_a_feature_meets_the_other_levels_with_it(lossgap_session, fork):
    line = edit(fork, *WRONG_Z_LOSS)
    patch = Patch(lossgap_session.target, resolve_target(str(fork)))
    options = options_of(lossgap_session)
    mixer = Mixer(load_factors(), lossgap_session, options)
    sound = {"moe", "z-loss", "tied", "qk-norm", "sgd", "unfused", "evaluating", "recompute-all"}
    sound |= {"recompute-block", "recompute-experts"}
    mixes = Trier(patch, mixer, [options, options]).around(
        [Line(patch.hunks[0], line, "executed")],
        [mixer.candidate(frozenset(["moe", "z-loss"]))],
        sound,
    )
    cases = [mix.case for mix in islice(mixes, 3)]
    assert all("z-loss" in case for case in cases)
    assert set().union(*cases) == sound


def test_built_in_jobs_go_without_the_flags_that_base_lacks(lossgap_session):
    lacking = {"rope-type", "use-megatron-fsdp"}
    older = [option for option in options_of(lossgap_session) if lacking.isdisjoint(option.names)]
    mixer = Mixer(load_factors(), lossgap_session, older)
    assert ("mla" in mixer.space.levels, "fsdp-params" in mixer.space.levels) == (True, False)
    mix = mixer.candidate(frozenset(["mla"]))
    assert (mix.made_of, "rope-type" in mix.job.flags) == ("mla without --rope-type", False)


@pytest.mark.parametrize(("steady", "verdict"), [(True, "inconclusive"), (False, "not-executed")])
def test_a_job_whose_band_cannot_be_measured_is_set_aside(fork, diff, monkeypatch, steady, verdict):
    def broken(side):
        raise BrokenReference("cannot measure noise")

    monkeypatch.setattr(Side, "noise", broken)
    monkeypatch.setattr(outcomes, "repeats_its_bits", lambda side: steady)
    edit(fork, *WRONG_SCALE)
    found = diff()
    assert (found.verdict, found.exit_code, found.jobs) == (verdict, 3, [])
    assert "cannot measure noise" in found.skipped[0].reason


RACE = """
import itertools, pathlib
from lossgap import Around

def _count(train, model):
    here = pathlib.Path(__file__).parent
    import megatron.core
    side = "head" if "my fork" in megatron.core.__file__ else "base"
    for number in itertools.count(1):
        try:
            (here / f"{{side}}-{{number}}").mkdir()
        except FileExistsError:
            continue
        if f"{{side}}-{{number}}" in {launches}:
            {fault}
        return train()

RACE = Around("megatron.training.training:train", _count)
"""
CRASHES, GARBLES = "assert False", "next(model[0].parameters()).data.mul_(2)"
SLOW = pytest.mark.nightly


@pytest.mark.parametrize(
    ("fault", "launches", "verdict"),
    [
        pytest.param(CRASHES, {"head-1"}, "crashed", marks=SLOW),
        (CRASHES, {"head-1", "base-3"}, "not-executed"),
        pytest.param(CRASHES, {"base-1"}, "identical", marks=SLOW),
        # Each side's second launch checks the invariants. BASE's next eight measure its band.
        pytest.param(GARBLES, {"head-1", "head-2"}, "changed", marks=SLOW),
        (GARBLES, {"head-1", "head-2", "base-13"}, "not-executed"),
    ],
)
def test_what_comes_by_chance_blames_no_hunk(
    lossgap_session, fork, tmp_path, fault, launches, verdict
):
    edit(fork, *HARMLESS)
    (tmp_path / "race.py").write_text(RACE.format(launches=launches, fault=fault))
    (tmp_path / "racy.yaml").write_text("job: {base: hunt-dense, advice: ['race:RACE']}")
    with lossgap_session.on(resolve_target(str(fork))) as head:
        request = Request(scenarios=find_scenarios([str(tmp_path / "racy.yaml")]))
        found = run_diff(lossgap_session, head, request)
    assert (found.verdict, found.culprits) == (verdict, []), diff_text(found)


def test_rounding_passes_unless_it_is_forbidden(fork, diff):
    line = edit(fork, *ROUNDED_SCALE)
    found, exact = diff(), diff(exact=True)
    assert (found.verdict, found.exit_code, found.culprits) == ("rounding", 0, [])
    assert (exact.exit_code, places(exact.culprits)) == (1, [(ATTENTION, [line])])


def test_a_crash_is_new_one_way_and_mended_the_other(fork, diff):
    line = edit(fork, *CRASH)
    crashed, mended = diff(), diff(backwards=True)
    assert (crashed.verdict, mended.verdict) == ("crashed", "mended")
    assert places(crashed.culprits) == places(mended.culprits) == [(MLP, [line])]
    assert "too many values" in diff_text(crashed)


def test_an_invariant_that_one_side_breaks_counts_though_no_bit_differs(
    lossgap_session, fork, tmp_path
):
    line = edit(fork, *SHARED_LOSS_MASK)
    (file := tmp_path / "data.yaml").write_text("job: {base: hunt-dense, data: {dataset: gpt}}")
    request = Request(scenarios=find_scenarios([str(file)]))
    with lossgap_session.on(resolve_target(str(fork))) as edited:
        found, back = (run_diff(*ends, request) for ends in permutations([lossgap_session, edited]))
    assert (found.verdict, back.verdict) == ("changed", "mended")
    assert places(found.culprits) == places(back.culprits) == [(DATASET, [line])]
    assert "samples" in diff_text(found)


def test_other_initial_weights_are_a_change_though_no_job_starts_from_them(fork, diff):
    line = edit(fork, *WIDER_DRAW)
    found = diff()
    assert (found.verdict, found.exit_code) == ("changed", 1)
    assert places(found.culprits) == [(WIDER_DRAW[0], [line])]
    assert re.fullmatch(r"initial/.*(proj|fc2)\.weight", found.causes[0].comparison.first_tensor)
    assert "the weights that Megatron draws" in diff_text(found)


def test_a_line_that_runs_and_changes_no_bit_is_identical(fork, diff):
    edit(fork, *HARMLESS)
    found = diff()
    assert (found.verdict, found.exit_code, found.executed_lines) == ("identical", 0, 1)


def test_the_command_names_an_uncommitted_fault_in_every_form(fork, job, tmp_path):
    clone = Clone(fork)
    clone.commit("Start", {"pretrain_gpt.py": "x = 1\n"})
    clone.git("checkout", "-b", "work", "--track", "main")
    edit(fork, MLP, "# [s, b, h]", "# [sequence, batch, hidden]")
    clone.commit("Explain", {"docs/new.md": "Words.\n"})

    quiet = lossgap("diff", ".", "--device=cpu", cwd=fork)
    assert (quiet.returncode, quiet.stderr) == (0, "")
    assert "nothing was trained" in quiet.stdout
    (fork / "pretrain_gpt.py").write_text("x = 2\n")
    script = lossgap("diff", "--device=cpu", cwd=fork)
    assert script.returncode == 3
    assert "pretrain_gpt.py:1  outside megatron/" in script.stdout

    line, files = edit(fork, *WRONG_SCALE), clone.snapshot()
    reports = ["--markdown", tmp_path / "diff.md", "--junit", tmp_path / "junit.xml", "--annotate"]
    done = lossgap("diff", fork, job, "--device=cpu", "--json", "--out", tmp_path, *reports)
    assert done.returncode == 1, done.stderr
    found = json.loads(done.stdout)
    assert found["verdict"] == "changed"
    assert found["jobs"][0]["comparison"]["verdict"] == "diverged"
    assert [(each["file"], each["lines"]) for each in found["culprits"]] == [(ATTENTION, [line])]
    begins = "decoder.layers.0.self_attention.core_attention"
    assert (found["causes"][0]["submodule"], found["causes"][0]["pass"]) == (begins, "forward")
    assert f"::error file={ATTENTION},title=Changes training,line={line}," in done.stderr
    assert f"{begins}, forward" in (tmp_path / "diff.md").read_text()
    assert ElementTree.parse(tmp_path / "junit.xml").find("*/*[@name='small']/failure") is not None
    assert (tmp_path / "small/head.json").exists()
    assert clone.snapshot() == files

    meant = lossgap("diff", fork, job, "--device=cpu", "--intended", "A sharper softmax")
    assert meant.returncode == 0
    assert f"{ATTENTION}:{line} in DotProductAttention.forward" in meant.stdout


def test_pytest_fails_the_scenario_that_changed(fork, job, lossgap_session, pytester, monkeypatch):
    monkeypatch.setenv("LOSSGAP_CACHE", str(CACHE))
    line = edit(fork, *WRONG_GRADIENT)
    ends = [f"--lossgap-base={lossgap_session.target.spec}", f"--lossgap-target={fork}"]
    done = pytester.runpytest_subprocess(job, "--lossgap-device=cpu", *ends)
    done.assert_outcomes(failed=2)
    done.stdout.fnmatch_lines([f"*{ENTROPY}:{line} in *", "*outside its submodules, backward"])
    meant = pytester.runpytest_subprocess(
        job, "--lossgap-device=cpu", *ends, "--lossgap-intended=X"
    )
    meant.assert_outcomes(passed=1, xfailed=1)


@pytest.mark.nightly
@pytest.mark.parametrize("jobs", ["built-in", "own"])
def test_each_of_three_faults_is_found(jobs, fork, job, lossgap_session):
    faults = [
        (each[0], [edit(fork, *each)]) for each in (WRONG_SCALE, WRONG_Z_LOSS, WRONG_GRADIENT)
    ]
    edit(fork, *HARMLESS)
    scenarios = find_scenarios([str(job)]) if jobs == "own" else ()
    with lossgap_session.on(resolve_target(str(fork))) as head:
        found = run_diff(lossgap_session, head, Request(scenarios=scenarios))
    print(diff_text(found))
    assert sorted(places(found.culprits)) == sorted(faults)
    assert len(found.causes) == 3


@pytest.mark.nightly
def test_a_head_that_cannot_be_imported_is_narrowed_too(fork, diff):
    edit(fork, *WRONG_Z_LOSS)
    line = edit(fork, MLP, "class MLP(", "class MLP((")
    found = diff()
    assert (found.verdict, places(found.culprits)) == ("crashed", [(MLP, [line])])


def test_one_hunk_that_has_changed_a_job_spares_the_others(lossgap_session, fork):
    line = edit(fork, *WRONG_GRADIENT)
    with lossgap_session.on(resolve_target(str(fork))) as head:
        found = run_diff(lossgap_session, head, Request())
    assert (found.verdict, [culprit.lines for culprit in found.culprits]) == ("changed", [[line]])
    assert len(found.jobs) <= max(4, lossgap_session.room())
    assert "other jobs were not tried" in diff_text(found)
