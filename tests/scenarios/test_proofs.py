"""A finding is proved only if its symptom shows, and its fix alone takes that away."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest
from lossgap.errors import BadInput
from lossgap.fixes.model import Fix, all_fixes, fixes_of_findings
from lossgap.report.scenario_text import result_text, summary_text
from lossgap.scenarios.arms import plan_arms, sides_of
from lossgap.scenarios.loading import find_scenarios, load_scenario
from lossgap.scenarios.results import ScenarioResult, decide
from lossgap.targets.model import Target
from lossgap.verdicts.model import Comparison, Difference, Verdict

(FINDING,) = find_scenarios(["te-cudagraph-fp32"])
TARGET = Target(spec="t", form="release", root=Path(), version="0.21.0", label="", identity="")


def diverged(name):
    differences = [Difference(step=1, name=name, distance=1, allowed=0)]
    return Comparison(verdict=Verdict.DIVERGED, steps_compared=1, differences=differences)


SAME = Comparison(verdict=Verdict.IDENTICAL, steps_compared=1)
SYMPTOM, OTHER = diverged("lm loss"), diverged("grad/weight")


def result_of(scenario=FINDING, required=(), **arms):
    result = ScenarioResult(scenario=scenario, target=TARGET, device="cuda", **arms)
    decide(result, required)
    return result


@pytest.mark.parametrize(
    ("as_is", "with_fix", "proof", "outcome"),
    [
        (SYMPTOM, SAME, "proved", "xfailed"),
        (SYMPTOM, None, "unproved", "xfailed"),
        (SYMPTOM, OTHER, "unproved", "failed"),
        (SAME, SAME, "not-shown", "failed"),
        (OTHER, SAME, "undecided", "failed"),
        (None, None, "not-run", "failed"),
    ],
)
def test_text_and_json_say_whether_a_finding_is_proved(as_is, with_fix, proof, outcome):
    result = result_of(as_is=as_is, with_fix=with_fix)
    assert (result.as_json()["proof"], result.outcome) == (proof, outcome)
    assert f" {proof}: " in result_text(result)
    assert f"| {proof}" in summary_text([result, result], 2)


def test_a_finding_without_a_fix_is_unproved_and_an_upstream_fix_is_no_finding():
    assert result_of(dataclasses.replace(FINDING, fix=None), as_is=SYMPTOM).proof == "unproved"
    assert result_of(*find_scenarios(["router-padding-capacity"]), as_is=SYMPTOM).proof is None


def test_a_finding_can_be_required_by_its_earlier_name():
    assert result_of(required=["engine-graphs-fp32"], as_is=SYMPTOM).outcome == "failed"


def test_the_reference_goes_without_the_fix():
    job, reference = sides_of(None, FINDING, {FINDING.fix.name: "on"}, "with-fix")
    assert (job.run.switches, reference.run.switches) == ({FINDING.fix.name: "on"}, {})


def test_a_target_without_the_fault_is_not_given_the_fix(lossgap_session):
    (healthy,) = find_scenarios(["recompute"])
    scenario = dataclasses.replace(healthy, fix=FINDING.fix, symptom=FINDING.symptom)
    arms = plan_arms(lossgap_session, scenario)
    assert (arms.switch.probed.presence, arms.healthy) == ("present", {})


def test_every_proposed_fix_has_a_finding_and_stays_out_of_the_upstream_ones():
    assert {s.fix.name for s in find_scenarios(["findings"]) if s.fix} == fixes_of_findings().keys()
    assert not fixes_of_findings().keys() & all_fixes().keys()


def test_the_suite_imports_no_fix_of_a_finding():
    script = (
        "import sys; from lossgap.scenarios.loading import find_scenarios; find_scenarios()\n"
        "print('lossgap.fixes.findings' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_fix_needs_a_probe_or_else_a_job(tmp_path):
    with pytest.raises(BadInput, match="needs a probe"):
        Fix(name="mine", upstream="me")
    (tmp_path / "s.yaml").write_text("fix: mtp-own-stage\nsymptom: {text: x}\n")
    with pytest.raises(BadInput, match="only a job can show"):
        load_scenario(tmp_path / "s.yaml")
