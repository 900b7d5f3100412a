import pytest
from lossgap.scenarios.loading import COLLECTIONS, find_scenarios
from lossgap.scenarios.running import run_scenario
from lossgap.targets.model import PINNED_RELEASE


def members(collection):
    """Four ranks on two cores take too long for every change."""
    return [
        pytest.param(scenario, id=scenario.name, marks=[pytest.mark.nightly] * (scenario.ranks > 2))
        for scenario in find_scenarios([collection])
    ]


def outcome_of(session, scenario):
    if session.target.version != PINNED_RELEASE:
        pytest.skip(f"the outcomes are known for {PINNED_RELEASE}")
    result = run_scenario(session, scenario)
    if result.outcome == "skipped":
        pytest.skip(result.reason)
    return result.outcome


@pytest.mark.parametrize("scenario", members("history"))
def test_a_bug_that_upstream_fixed_stays_fixed(lossgap_session, scenario):
    assert outcome_of(lossgap_session, scenario) == "passed"


@pytest.mark.parametrize("scenario", members("findings"))
def test_a_finding_shows_its_symptom(lossgap_session, scenario):
    assert outcome_of(lossgap_session, scenario) == "xfailed"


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
