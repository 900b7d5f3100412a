"""Real ranks that raise, die or hang, and launchers that are interrupted or killed."""

import os
import signal
import time

import psutil
import pytest
from harness_support import LOSSGAP, SUPPORT, still_running, train
from lossgap.launch.protocol import Task


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("RAISE", "ArithmeticError", "planted on rank one"),
        ("DIE", "Died", "ended by signal SIGKILL"),
    ],
)
def test_the_rank_at_fault_is_named_and_the_steps_before_are_kept(
    lossgap_session, fault, error, message
):
    trace = train(lossgap_session, ranks=2, advice=[f"faults:{fault}"])
    assert (trace.failure.rank, trace.failure.error, trace.failure.message) == (1, error, message)
    assert [step.step for step in trace.steps] == [1]


def test_the_hung_rank_is_named_and_not_the_one_that_waits_for_it(lossgap_session):
    task = Task(call="faults:hang_one_rank", ranks=2, timeout=5, paths=(str(SUPPORT),))
    failure = lossgap_session.execute(task, "hang").failure
    assert (failure.rank, failure.error) == (1, "Hung")
    assert "in sleep_for_ever" in failure.message


def test_a_deadlock_does_not_wait_for_the_timeout(lossgap_session):
    if lossgap_session.device != "cpu":
        pytest.skip("only a CPU shows a deadlock early")
    task = Task(call="faults:wait_for_each_other", ranks=2, timeout=120, paths=(str(SUPPORT),))
    failure = lossgap_session.execute(task, "deadlock").failure
    assert failure.error == "Hung"
    assert "each waits for another" in failure.message
    assert failure.details.count("in wait_for_each_other") == 2


def test_a_rank_that_is_only_late_is_no_deadlock(lossgap_session):
    task = Task(call="faults:keep_a_peer_waiting", ranks=2, paths=(str(SUPPORT),))
    assert lossgap_session.execute(task, "late").failure is None


def test_what_a_rank_started_ends_with_it(lossgap_session):
    task = Task(call="faults:leave_a_child", paths=(str(SUPPORT),))
    pid = lossgap_session.execute(task, "child").reports[0].value
    assert not psutil.pid_exists(pid) or still_running([psutil.Process(pid)]) == []


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_update_leaves_no_process_and_the_old_golden(tmp_path, how, code):
    (tmp_path / "long.yaml").write_text("job: {base: tiny-dense, ranks: 2, steps: 100000}")
    (tmp_path / "golden").mkdir()
    (tmp_path / "golden" / "long.cpu.json").write_text("old")
    command = [*LOSSGAP, "golden", "update", "long.yaml", "--device", "cpu"]
    with psutil.Popen(
        command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as launcher:
        try:
            while not list(tmp_path.glob("lossgap-*/*/*/rank-1.steps")):
                assert launcher.poll() is None
                time.sleep(0.1)
            started = launcher.children(recursive=True)
            launcher.send_signal(how)
            assert launcher.wait(60) == code
        finally:
            if launcher.poll() is None:
                launcher.kill()
    assert len(started) == 3
    assert still_running(started) == []
    assert [path.read_text() for path in (tmp_path / "golden").iterdir()] == ["old"]
