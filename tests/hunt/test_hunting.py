"""The hunt on real Megatron, with faults planted for it to find."""

import json
import math
import time

import pytest
from harness_support import SUPPORT, lossgap
from lossgap.hunt.dependences import measure_dependence
from lossgap.hunt.explaining import Explainer
from lossgap.hunt.factors import load_factors
from lossgap.hunt.findings import Finding, scenario_text
from lossgap.hunt.hunting import Hunt
from lossgap.hunt.log import Entry
from lossgap.hunt.oracles import jobs_for, part_for_transformers
from lossgap.hunt.space import Space
from lossgap.hunt.trials import Outcome, Trials
from lossgap.launch.session import Session
from lossgap.report import hunt_files, hunt_text
from lossgap.scenarios.loading import load_scenario
from lossgap.targets.model import PINNED_RELEASE
from lossgap.targets.resolving import resolve_target
from lossgap.traces.schema import Failure
from lossgap.verdicts.model import Comparison, Verdict
from msgspec.structs import replace

PLANTED = """
builtin: false
job:
  steps: 1
  advice: ["hunt_faults:WRONG_WITH_RECOMPUTE_AND_QK_NORM", "hunt_faults:CRASH_WITH_PER_TOKEN_LOSS"]
  flags: {num-layers: 1, global-batch-size: 2}
models:
  norm:
    qk-norm: {flags: {qk-layernorm: true}}
variations:
  recompute:
    attention: {flags: {recompute-granularity: selective}}
    everything:
      flags: {recompute-granularity: full, recompute-method: uniform, recompute-num-layers: 1}
  weighting:
    per-token: {flags: {calculate-per-token-loss: true}}
  odd:
    too-wide: {flags: {micro-batch-size: 3}}
    unheard-of: {flags: {no-such-flag: true}}
"""
BREAKS_LOSSGAP = """
builtin: false
job: {advice: ["hunt_faults:ERROR_WITH_FULL_RECOMPUTE"]}
variations:
  recompute:
    attention: {flags: {recompute-granularity: selective}}
    everything:
      flags: {recompute-granularity: full, recompute-method: uniform, recompute-num-layers: 1}
"""
CRASHES_TWICE = """
builtin: false
job: {steps: 1, advice: ["hunt_faults:CRASH_WITH_PER_TOKEN_LOSS"]}
variations:
  weighting:
    per-token: {flags: {calculate-per-token-loss: true}}
    per-token-alone: {flags: {calculate-per-token-loss: true, micro-batch-size: 1}}
"""
WRONG_EVERYWHERE = """
builtin: false
job:
  base: hunt-moe
  advice: ["hunt_faults:WRONG_AUX_LOSS"]
  flags: {moe-router-load-balancing-type: aux_loss, moe-aux-loss-coeff: 0.1}
variations:
  recompute:
    attention: {flags: {recompute-granularity: selective}}
"""


@pytest.fixture(scope="module")
def start(lossgap_session, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hunt")
    (folder / "planted.yaml").write_text(PLANTED)

    def start(seconds=math.inf, cases=None, more=()):
        factors = load_factors([folder / "planted.yaml", *more])
        factors.paths, log = (str(SUPPORT),), None if more else folder
        hunt = Hunt(lossgap_session, factors, seed=1, seconds=seconds, most_ranks=1, folder=log)
        list(hunt.run(cases))
        return hunt

    return start


@pytest.fixture(scope="module")
def hunt(start):
    # Stopped once on the way, as when a budget runs out.
    start(cases=2)
    return start()


def finding_with(hunt, verdict):
    (finding,) = (f for f in hunt.findings if f.comparison.verdict == verdict)
    return finding


def test_a_wrong_gradient_is_found_shrunk_and_merged(hunt):
    finding = finding_with(hunt, "diverged")
    assert finding.flags == {"qk-layernorm": True, "recompute-granularity": "selective"}
    assert finding.comparison.first_tensor == "grad/decoder.final_layernorm.weight"
    assert finding.duplicates == [{"qk-norm", "everything"}]


def test_a_crash_is_a_finding_and_a_refusal_is_not(hunt):
    assert finding_with(hunt, "crashed").case == {"per-token"}
    assert list(hunt.explainer.refused) == [{"too-wide"}]
    assert len(hunt.findings) == 2


def test_the_summary_says_what_was_and_was_not_covered(hunt, tmp_path):
    assert hunt.covered == {frozenset({"attention"}), frozenset({"everything"})}
    assert hunt.coverage()[2] == 0
    text = hunt_text.hunt_text(hunt, tmp_path)
    assert "unheard-of: this Megatron has no flag 'no-such-flag'" in text
    assert "qk-norm, per-token, too-wide" in text


def test_a_hunt_replays_without_running_anything(hunt, start):
    again = start(seconds=-1)
    assert [(e.case, e.kind) for e in again.events] == [(e.case, e.kind) for e in hunt.events]
    assert [f.comparison for f in again.findings] == [f.comparison for f in hunt.findings]


def test_config_fields_that_no_case_varied_are_listed(hunt):
    fields = hunt.fields_never_varied()
    assert {"model.qk_layernorm", "ddp.overlap_grad_reduce", "optimizer.adam_beta1"} <= set(fields)
    assert "model.recompute_granularity" not in fields


def test_a_later_hunt_reports_only_what_is_new(hunt, start, tmp_path):
    hunt_files.write_summary(hunt, tmp_path)
    known = tmp_path / "known.yaml"
    later = start(more=[known])
    assert (later.findings, len(later.known)) == ([], 3)
    # A known finding excuses only its own symptom.
    known.write_text(known.read_text().replace("ArithmeticError", "KeyError"))
    assert [finding.case for finding in start(more=[known]).findings] == [{"per-token"}]


@pytest.mark.parametrize(
    ("function", "message", "declared"),
    [
        ("validate_args", "no", True),
        ("__init__", "A is not supported with B", True),
        ("__init__", "too many values to unpack", False),
    ],
)
def test_only_a_declared_error_is_a_refusal(function, message, declared):
    details = f'  File "/x/megatron/core/a.py", line 1, in {function}'
    failure = Failure(rank=0, error="ValueError", message=message, details=details)
    assert any(each.matches(failure) for each in load_factors().refusals) == declared


def test_a_dependence_that_a_rule_allows_is_measured(lossgap_session):
    space = Space(load_factors(), device="cpu", most_ranks=1)
    case = frozenset({"moe", "aux-loss", "qk-norm", "mbs1", "recompute-all"})
    (reason,) = space.reasons_to_keep(case)
    found = measure_dependence(Trials(lossgap_session, space, math.inf), space, case, reason)
    assert (found.levels, found.variation) == (["moe", "aux-loss", "mbs1"], "mbs1")
    assert found.loss < 1e-5 < 1e-3 < found.gradient


def test_transformers_finds_what_moves_both_sides(lossgap_session, tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "own.yaml").write_text("job: {advice: ['hunt_faults:WRONG_AUX_LOSS']}")
    factors = load_factors([tmp_path / "own.yaml"])
    factors.paths, space = (str(SUPPORT),), Space(factors, device="cpu", most_ranks=1)
    trials, case = Trials(lossgap_session, space, math.inf), {"moe", "aux-loss", "recompute-all"}
    outcome = trials.examine(frozenset(case))
    assert (outcome.kind, outcome.oracle) == ("differed", "transformers")
    finding = Explainer(space, trials, 1).explain(Entry(1, frozenset(case)), outcome).finding
    assert finding.case == {"moe", "aux-loss"}
    (tmp_path / "found.yaml").write_text(scenario_text(finding))
    assert load_scenario(tmp_path / "found.yaml").reference == finding.jobs[1]


def test_after_a_difference_from_transformers_the_layouts_are_still_hunted(
    lossgap_session, tmp_path
):
    pytest.importorskip("transformers")
    (tmp_path / "own.yaml").write_text(WRONG_EVERYWHERE)
    factors = load_factors([tmp_path / "own.yaml"])
    factors.paths = (str(SUPPORT),)
    hunt = Hunt(lossgap_session, factors, seed=1, seconds=math.inf, most_ranks=1)
    lines = [hunt_text.event_line(hunt, event) for event in hunt.run()]
    (finding,) = hunt.findings
    assert (finding.case, finding.oracle, finding.name[:6]) == (set(), "transformers", "plain-")
    assert any("FOUND the plain job: diverged" in line for line in lines)
    assert hunt.covered == {frozenset({"attention"})}


def test_a_replay_finds_a_race_that_stays_within_the_noise(lossgap_session, tmp_path):
    (tmp_path / "own.yaml").write_text("job: {advice: ['hunt_faults:RACE_WITH_OVERLAP']}")
    factors = load_factors([tmp_path / "own.yaml"])
    factors.paths, space = (str(SUPPORT),), Space(factors, device="cpu", most_ranks=1)
    trials, case = Trials(lossgap_session, space, math.inf), frozenset({"overlapped-reduce"})
    assert trials.screen(frozenset({"recompute-all"})).kind == "held"
    race = trials.screen(case)
    comparison = race.comparison
    # Shrinking replays only where the failure took a replay to see.
    assert trials.screen_for(race, case).kind == "differed"
    assert trials.screen_for(Outcome(kind="crashed"), case).kind == "held"
    assert [each.invariant for each in comparison.differences] == ["replay"]
    (tmp_path / "found.yaml").write_text(scenario_text(Finding(space, case, comparison, 1)))
    assert load_scenario(tmp_path / "found.yaml").demands.invariants == {"replay": True}


def test_what_fails_only_in_a_reused_rank_is_dismissed_and_not_avoided(lossgap_session, tmp_path):
    (tmp_path / "own.yaml").write_text("job: {advice: ['hunt_faults:CRASH_IN_A_USED_RANK']}")
    factors = load_factors([tmp_path / "own.yaml"])
    factors.paths = (str(SUPPORT), str(tmp_path))
    space = Space(factors, device="cpu", most_ranks=1)
    trials, case = Trials(lossgap_session, space, math.inf), frozenset({"qk-norm"})
    assert trials.screen(frozenset()).kind == "held"
    outcome, explainer = trials.screen(case), Explainer(space, trials, 1)
    assert outcome.kind == "crashed"
    event = explainer.explain(Entry(1, case), outcome)
    assert (event.kind, event.causes, explainer.dismissed) == ("crashed", (), [case])


def test_only_a_hang_is_shrunk_with_a_shorter_timeout(lossgap_session, tmp_path):
    (tmp_path / "own.yaml").write_text("job: {timeout: 40, advice: ['hunt_faults:SLOW_STEP']}")
    factors = load_factors([tmp_path / "own.yaml"])
    factors.paths = (str(SUPPORT),)
    trials = Trials(lossgap_session, Space(factors, device="cpu", most_ranks=1), math.inf)

    def tried_for(error):
        failure = Failure(rank=0, error=error, message="")
        seen = Comparison(verdict=Verdict.CRASHED, steps_compared=0, failure=failure)
        return trials.screen_for(Outcome(kind="crashed", comparison=seen, steps=1), frozenset())

    assert "no progress for 4 s" in tried_for("Hung").comparison.failure.message
    assert tried_for("KeyError").kind == "held"


@pytest.mark.parametrize("levels", [(), ("loss-from-logits",)])
def test_an_output_of_the_wrong_shape_is_megatrons_crash(lossgap_session, levels):
    factors = load_factors()
    factors.job = replace(factors.job, advice=("hunt_faults:DOUBLED_OUTPUT",))
    factors.paths = (str(SUPPORT),)
    trials = Trials(lossgap_session, Space(factors, device="cpu", most_ranks=1), math.inf)
    outcome = trials.screen(frozenset(levels))
    assert (outcome.kind, outcome.comparison.failure.error) == ("crashed", "WrongShape")


def test_a_crash_of_the_reference_alone_is_shrunk_to_the_references_levels(lossgap_session):
    factors = load_factors()
    factors.job = replace(factors.job, steps=1, advice=("hunt_faults:CRASH_WITHOUT_RECOMPUTE",))
    factors.paths = (str(SUPPORT),)
    space = Space(factors, device="cpu", most_ranks=1)
    trials, case = Trials(lossgap_session, space, math.inf), {"tied", "qk-norm", "recompute-all"}
    outcome = trials.screen(frozenset(case))
    assert (outcome.kind, outcome.part) == ("crashed", {"tied", "qk-norm"})
    event = Explainer(space, trials, width=1).explain(Entry(1, frozenset(case)), outcome)
    assert event.finding.case == {"qk-norm"}


def test_cases_that_crash_in_the_same_words_are_not_shrunk_side_by_side(lossgap_session, tmp_path):
    (tmp_path / "own.yaml").write_text(CRASHES_TWICE)
    factors = load_factors([tmp_path / "own.yaml"])
    factors.paths = (str(SUPPORT),)
    hunt = Hunt(lossgap_session, factors, seed=1, seconds=math.inf, most_ranks=1)
    explain, busy, most = hunt.explainer.explain, set(), []

    def watched(entry, outcome):
        busy.add(entry)
        time.sleep(1)
        most.append(len(busy))
        event = explain(entry, outcome)
        busy.remove(entry)
        return event

    hunt.explainer.explain, hunt._shrinkers = watched, 2
    list(hunt.run())
    assert (most, len(hunt.findings)) == ([1, 1], 1)


def test_an_error_in_one_case_is_reported_and_the_others_are_tried(tmp_path):
    (tmp_path / "own.yaml").write_text(BREAKS_LOSSGAP)
    (tmp_path / "hunt_faults.py").write_text((SUPPORT / "hunt_faults.py").read_text())
    done = lossgap("hunt", "--factors", "own.yaml", "--device", "cpu", "--json", cwd=tmp_path)
    coverage = json.loads(done.stdout)["coverage"]
    assert done.returncode == 4
    assert coverage["errors"] == [{"levels": ["everything"], "message": "planted error"}]
    assert coverage["cases"] == [{"levels": ["attention"], "outcome": "held"}]


def test_a_known_difference_from_transformers_leaves_the_layouts_to_compare():
    pytest.importorskip("transformers")
    space = Space(load_factors(), device="cpu", most_ranks=2)
    case = frozenset({"moe", "global-aux-loss", "dp2", "recompute-all"})
    assert jobs_for(space, case, "transformers")[0].ranks == 2
    known = [each for each in space.factors.known if each.oracle == "transformers"]
    assert part_for_transformers(space, case, known) == {"moe", "global-aux-loss"}
    assert space.allows(case)


@pytest.mark.nightly
def test_the_pinned_release_shows_each_known_finding_that_a_cpu_can_run():
    with Session(resolve_target(PINNED_RELEASE), "cpu") as session:
        hunt = Hunt(session, load_factors(), seed=1, seconds=math.inf, most_ranks=4)
        runnable = [each for each in hunt.space.factors.known if hunt.space.plainest_case(each)]
        list(hunt.run(0))
    assert [known for known, _ in hunt.known] == runnable


def test_findings_are_written_as_scenarios_and_issues(hunt, tmp_path):
    for finding in hunt.findings:
        hunt_files.write_finding(hunt, finding, tmp_path)
        file = hunt_text.scenario_file(finding, tmp_path)
        scenario = load_scenario(file)
        assert (scenario.job, scenario.reference) == hunt.space.jobs(finding.case)
        assert scenario.symptom.shown_by(finding.comparison)
        issue = file.with_suffix(".md").read_text()
        assert file.read_text() in issue
        assert "is unproved" in issue
        assert file.with_suffix(".py").exists() == ("no script" not in issue)
        assert ("````text" in issue) == bool(finding.comparison.failure)
    entry = hunt_files.as_json(hunt, tmp_path)["findings"][0]
    assert {"flags", "scenario_file", "comparison"} <= entry.keys()


@pytest.mark.parametrize(
    "levels",
    [
        "moe aux-loss logged-losses etp2",
        "tp2-sp",
        "mla cp2",
        "mtp attention-sink pp2",
        "bf16 fp32-residual pp2",
    ],
)
def test_layouts_that_the_plain_layers_are_lent_to_hold(lossgap_session, levels):
    space = Space(load_factors(), device="cpu", most_ranks=2)
    trials = Trials(lossgap_session, space, math.inf)
    assert trials.screen(frozenset(levels.split()), steps=1).kind == "held"


def test_a_bad_budget_is_refused():
    done = lossgap("hunt", "--budget", "soon")
    assert (done.returncode, "--budget" in done.stderr) == (2, True)


@pytest.mark.nightly
def test_the_command_finds_resumes_and_writes_a_scenario_that_fails(tmp_path):
    (tmp_path / "planted.yaml").write_text(PLANTED)
    (tmp_path / "hunt_faults.py").write_text((SUPPORT / "hunt_faults.py").read_text())
    command = ["hunt", "--factors", "planted.yaml", "--device", "cpu", "--json"]
    assert lossgap(*command, "--budget", "0s", cwd=tmp_path).returncode == 3
    done = lossgap(*command, cwd=tmp_path)
    assert done.returncode == 1
    assert lossgap(*command, "--budget", "0s", cwd=tmp_path).stdout == done.stdout
    for finding in json.loads(done.stdout)["findings"]:
        file = (tmp_path / finding["scenario_file"]).rename(tmp_path / "found.yaml")
        rerun = lossgap("run", file, "--device", "cpu", "--json", cwd=tmp_path)
        (result,) = json.loads(rerun.stdout)["scenarios"]
        assert result["as_is"]["verdict"] == finding["comparison"]["verdict"]


@pytest.mark.parametrize(
    ("advice", "kind"), [((), "held"), (("hunt_faults:LOG_FORGETS_EARLIER_STEPS",), "differed")]
)
def test_a_rarer_log_shows_the_mean_of_its_steps(lossgap_session, advice, kind):
    factors = load_factors()
    factors.job, factors.paths = replace(factors.job, advice=advice), (str(SUPPORT),)
    trials = Trials(lossgap_session, Space(factors, device="cpu", most_ranks=1), math.inf)
    assert trials.examine(frozenset(["mtp", "logged-means", "rarer-log"])).kind == kind
