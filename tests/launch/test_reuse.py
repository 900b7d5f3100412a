"""What makes runs fast must not change them: warm parents, running side by side, kept results."""

import os
import stat
from pathlib import Path

import psutil
import pytest
from lossgap.jobs.loading import base_job, vary
from lossgap.launch.protocol import Task
from lossgap.launch.runs import Run, train
from lossgap.launch.session import Session
from lossgap.verdicts.model import Verdict
from lossgap.verdicts.tensors.comparing import compare_traces

SUPPORT = (str(Path(__file__).parents[1] / "support"),)
# Dropout makes the job depend on the random state as well.
JOB = vary(base_job("tiny-moe"), steps=2, flags={"hidden-dropout": 0.1})


def call(session, function, repeat=0):
    result = session.execute(Task(call=f"leaking:{function}", paths=SUPPORT, repeat=repeat), "leak")
    assert not result.failure, result.failure.details
    return result.reports[0].value


def check_same_bits(session, job):
    with Session(session.target, session.device, warm=False) as fresh:
        cold = train(fresh, Run(job))
    call(session, "look_and_litter", repeat=job.ranks + 10)
    alone = train(session, Run(job))
    beside, other = session.each(
        lambda run: train(session, run), [Run(job, repeat=1), Run(vary(job, seed=7))]
    )
    kept = train(session, Run(job))
    assert len(cold.steps) == job.steps
    assert cold.steps == alone.steps == beside.steps == kept.steps
    assert compare_traces(other, cold, exact=True).verdict is Verdict.DIVERGED


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.nightly)])
def test_warm_side_by_side_and_kept_runs_have_the_bits_of_a_cold_one(lossgap_session, ranks):
    check_same_bits(lossgap_session, vary(JOB, ranks=ranks))


@pytest.mark.gpu
def test_they_have_the_same_bits_on_a_gpu(lossgap_gpu_session):
    check_same_bits(lossgap_gpu_session, vary(JOB, ranks=2, flags={"bf16": True}))


def test_nothing_leaks_from_one_task_to_the_next(lossgap_session):
    assert all(call(lossgap_session, "litter_then_look").values())
    assert not any(call(lossgap_session, "look_and_litter").values())


def test_only_its_own_pipes_reach_a_warm_parent(lossgap_session):
    first, second = (call(lossgap_session, "whereabouts", repeat) for repeat in (0, 1))
    assert first["parent"] == second["parent"]
    assert first["process"] != second["process"]
    parent = psutil.Process(first["parent"])
    assert parent.ppid() == os.getpid()
    # Its channels to ranks that it keeps have no address.
    assert [each for each in parent.net_connections("all") if each.laddr or each.raddr] == []
    assert os.readlink(f"/proc/{parent.pid}/fd/0").startswith("pipe:")


def test_work_in_the_background_shares_the_parent_and_the_results(lossgap_session):
    background = lossgap_session.in_background()
    kept, other = (call(background, "whereabouts", repeat) for repeat in (0, 2))
    assert kept == call(lossgap_session, "whereabouts")
    assert other["parent"] == kept["parent"]


def test_a_private_folder_holds_the_ranks_files(lossgap_session):
    with Session(lossgap_session.target, "cpu") as session:
        assert stat.S_IMODE(session.folder.stat().st_mode) == 0o700
    assert not session.folder.exists()


def test_a_parent_ends_with_its_session(lossgap_session):
    with Session(lossgap_session.target, "cpu", warm=False) as session:
        before = set(psutil.Process().children())
        session.execute(Task(call="os:getpid", timeout=0.1), "task")
        (parent,) = set(psutil.Process().children()) - before
    assert not parent.is_running()
