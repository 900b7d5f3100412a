import random
import subprocess

import pytest
from harness_support import CHECKOUT
from lossgap.differential.judging import Policy
from lossgap.jobs.yamlfile import read_mapping
from lossgap.launch.session import Session
from lossgap.scenarios.arms import judge_arm
from lossgap.scenarios.loading import COLLECTIONS, find_scenarios
from lossgap.scenarios.running import run_scenario
from lossgap.targets.model import OLDEST_RELEASE, PINNED_RELEASE
from lossgap.targets.resolving import resolve_target
from repositories import megatron_lm

HISTORY = read_mapping(CHECKOUT / "benchmarks/hunt_history.yaml")
BUGS = HISTORY["bugs"] + HISTORY["more_bugs"] + HISTORY["gpu_bugs"]
FIXED_BY = {bug["scenario"]: bug["fix"] for bug in BUGS if "scenario" in bug}
_SAMPLE_SIZE = 2


def members(collection):
    """Four ranks on two cores take too long for every change."""
    return [
        pytest.param(scenario, id=scenario.name, marks=[pytest.mark.nightly] * (scenario.ranks > 2))
        for scenario in find_scenarios([collection])
    ]


def sampled(collection):
    """Each commit draws its own few; the others run nightly."""
    scenarios = [each for each in find_scenarios([collection]) if "cuda" not in each.needs]
    head = subprocess.run(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], capture_output=True).stdout
    few = random.Random(head).sample([s for s in scenarios if s.ranks <= 2], _SAMPLE_SIZE)
    return [
        pytest.param(s, id=s.name, marks=[pytest.mark.nightly] * (s not in few)) for s in scenarios
    ]


@pytest.fixture(scope="module")
def pinned(lossgap_session):
    """The release whose outcomes are known, whichever one is installed."""
    if lossgap_session.target.is_release and lossgap_session.target.version == PINNED_RELEASE:
        yield lossgap_session
    else:
        with Session(resolve_target(PINNED_RELEASE), "cpu") as session:
            yield session


def outcome_of(session, scenario):
    if reason := session.unmet_need(scenario.needs):
        pytest.skip(reason)
    return run_scenario(session, scenario).outcome


def check_shows_its_symptom(spec, scenario, device="cpu"):
    with Session(resolve_target(spec), device) as session:
        if reason := session.unmet_need(scenario.needs):
            pytest.skip(reason)
        judged = judge_arm(session, scenario, {}, "as-is", Policy(screening=True))
    assert scenario.symptom.shown_by(judged.comparison), judged.comparison


@pytest.mark.parametrize("scenario", members("history"))
def test_a_bug_that_upstream_fixed_stays_fixed(lossgap_session, pinned, scenario):
    # An older target may well have the bug; a newer one must not.
    newer = lossgap_session.target.is_among(f">={PINNED_RELEASE}")
    assert outcome_of(lossgap_session if newer else pinned, scenario) == "passed"


@pytest.mark.parametrize("scenario", sampled("history"))
def test_a_history_scenario_fails_just_before_its_fix(scenario):
    check_shows_its_symptom(f"{megatron_lm()}@{FIXED_BY[scenario.name]}^", scenario)


@pytest.mark.gpu
@pytest.mark.nightly
@pytest.mark.parametrize("name", [bug["scenario"] for bug in HISTORY["gpu_bugs"]])
def test_one_that_needs_a_gpu_does_so_too(name):
    check_shows_its_symptom(f"{megatron_lm()}@{FIXED_BY[name]}^", *find_scenarios([name]), "cuda")


def test_a_history_scenario_fails_on_a_release_from_before_its_fix():
    check_shows_its_symptom(OLDEST_RELEASE, *find_scenarios(["seq-aux-loss-microbatch"]))


def test_every_history_scenario_names_its_fix():
    assert {scenario.name for scenario in find_scenarios(["history"])} == FIXED_BY.keys()


@pytest.mark.parametrize("scenario", members("findings"))
def test_a_finding_shows_its_symptom_and_its_fix_takes_that_away(pinned, scenario):
    if reason := pinned.unmet_need(scenario.needs):
        pytest.skip(reason)
    result, proof = run_scenario(pinned, scenario), "proved" if scenario.fix else "unproved"
    assert (result.outcome, result.proof) == ("xfailed", proof), result.reason


def test_collections_run_only_when_named_and_share_no_name():
    suite = [scenario.name for scenario in find_scenarios()]
    others = [scenario.name for scenario in find_scenarios(COLLECTIONS)]
    assert not set(suite) & set(others)
    assert find_scenarios(["z-loss-log"])[0].path.parent.name == "history"


def test_a_users_folder_goes_before_a_collection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "history").mkdir()
    (tmp_path / "history/mine.yaml").write_text("format: 1\njob: {base: tiny-dense}\n")
    assert [scenario.name for scenario in find_scenarios(["history"])] == ["mine"]
