from pathlib import Path

import planted_faults
import pytest
from lossgap.launch.protocol import Task
from lossgap.properties.catalog import PROPERTIES
from planted_faults import FAULTS


def needs_gpu(fault):
    return "cuda" in PROPERTIES[fault.property].needs


def layout_of(fault):
    checked = PROPERTIES[fault.property]
    return checked.ranks, checked.expert_parallel, tuple(checked.needs)


@pytest.mark.parametrize(
    "fault", [pytest.param(f, id=f.name, marks=[pytest.mark.gpu] * needs_gpu(f)) for f in FAULTS]
)
def test_the_ci_profile_catches(fault, request):
    session = request.getfixturevalue(
        "lossgap_gpu_session" if needs_gpu(fault) else "lossgap_session"
    )
    if reason := session.unmet_need(PROPERTIES[fault.property].needs):
        pytest.skip(reason)
    # Faults on the same ranks share one task, which the session runs only once.
    task = Task(
        call="planted_faults:plant",
        arguments={"names": [f.name for f in FAULTS if layout_of(f) == layout_of(fault)]},
        ranks=PROPERTIES[fault.property].ranks,
        paths=(str(Path(planted_faults.__file__).parent),),
    )
    result = session.execute(task, "planted faults")
    assert not result.failure, result.failure.details
    search = result.reports[0].value[fault.name]
    if "skip" in search:
        pytest.skip(search["skip"])
    assert search["finding"], f"{search['examples']} examples missed it"
    assert search["finding"]["invariant"] == fault.invariant, search["finding"]


def test_every_invariant_has_a_planted_fault_or_a_known_failure():
    invariants = {each.__name__ for checked in PROPERTIES.values() for each in checked.invariants}
    known = {checked.known.symptom for checked in PROPERTIES.values() if checked.known}
    assert invariants - known - {fault.invariant for fault in FAULTS} == set()


def test_faults_have_distinct_names():
    assert len({fault.name for fault in FAULTS}) == len(FAULTS)
