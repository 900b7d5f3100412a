import itertools
import multiprocessing
import time

import pytest
from lossgap.nightly.history import Check, read_history, record_night
from made_up_nights import check, night
from msgspec.structs import replace

FORKING = multiprocessing.get_context("fork")
FORMAT_1 = """{"format": 1, "id": "n", "finished": "2026-01-01T03:00:00+00:00",
 "target": {"label": "a", "identity": "a", "spec": null},
 "baseline": {"label": "b", "identity": "b", "spec": "0.19.2"},
 "platform": {"device": "cpu", "family": "cpu", "torch": "2.11.0"}, "hardware": "x86_64",
 "seeds": [1, 2], "checks": [{"model": "moe", "question": "baseline", "job_hash": "j", "steps": 9,
  "equivalence": {"verdict": "diverged", "margin": 0.02, "gaps": {"1": 0.5, "2": 0.5}, "gap": 0.5,
   "interval": [0.5, 0.5], "p_outside": 0.0, "fall": [5.0, 2.0]}}]}"""


def write_nights(folder, writer, numbers):
    sample = night(1, "0.18.0", check(0.0))
    for number in numbers:
        record_night(folder, replace(sample, id=f"{writer}-{number}"))


def test_nights_come_back_as_written_and_in_order(tmp_path):
    nights = [night(day, "0.18.0", check(0.001 * day)) for day in (2, 10)]
    for each in nights:
        record_night(tmp_path, each)
    assert read_history(tmp_path) == (nights, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_stays_readable(tmp_path, encoding):
    (tmp_path / "n.json").write_text(FORMAT_1, encoding=encoding, newline="\r\n")
    (found,), _ = read_history(tmp_path)
    assert (found.checks[0].outcome, found.checks[0].equivalence.gaps[2]) == ("failed", 0.5)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_two_writers_and_a_kill_lose_nothing(tmp_path):
    def start(writer, numbers):
        process = FORKING.Process(target=write_nights, args=(tmp_path, writer, numbers))
        process.start()
        return process

    doomed, *writers = start("x", itertools.count()), start("a", range(30)), start("b", range(30))
    while not (tmp_path / "x-3.json").exists() and doomed.is_alive():
        time.sleep(0.001)
    doomed.kill()
    for process in (doomed, *writers):
        process.join()
    nights, problems = read_history(tmp_path)
    assert not problems
    assert {each.id for each in nights} >= {f"{w}-{n}" for w in "ab" for n in range(30)} | {"x-3"}


@pytest.mark.parametrize("text", ["", FORMAT_1[:99], "[]", '{"format": 2}', '{"format": 1}'])
def test_a_damaged_file_costs_only_its_own_night(tmp_path, text):
    record_night(tmp_path, night(1, "0.18.0", check(0.0)))
    (tmp_path / "bad.json").write_text(text)
    nights, (problem,) = read_history(tmp_path)
    assert len(nights) == 1
    assert "bad.json" in problem


@pytest.mark.parametrize(
    ("question", "gap", "outcome"),
    [
        ("baseline", 0.0, "passed"),
        ("baseline", -0.1, "failed"),
        ("fixes", -0.1, "passed"),
        ("fixes", 0.1, "failed"),
        ("fixes", 0.0195, "inconclusive"),
    ],
)
def test_fixes_may_help_but_not_harm(question, gap, outcome):
    assert check(gap, question).outcome == outcome


def test_a_night_in_which_nothing_ran_does_not_pass():
    skipped = Check(model="moe", question="baseline", job_hash="", steps=9, skipped="why")
    assert night(1, "0.18.0", skipped).exit_code == 125
