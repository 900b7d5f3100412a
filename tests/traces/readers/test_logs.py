import math
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lossgap.errors import BadInput
from lossgap.traces.readers import read_run, sources
from run_files import REAL, dump, line, loaded, log, losses, points, write

CURVE = losses(30)
PRINTED = {step: float(f"{value:.6E}") for step, value in CURVE.items()}
VALIDATION = " validation loss at iteration 5 | lm loss value: 9.9E+00 | lm loss PPL: 2E+04 |\n"


def prefixed(prefix):
    return lambda text: textwrap.indent(text, prefix)


PASTES = {
    "torchrun": prefixed("[default7]:"),
    "slurm": prefixed("7: "),
    "ray": prefixed("\x1b[36m(Actor pid=1, ip=10.0.0.1)\x1b[0m "),
    "quoted": prefixed("> "),
    "collapsed": lambda text: re.sub(" +", " ", text).replace("/ ", "/"),
    "no-break spaces": lambda text: text.replace("  ", "\xa0 "),
    "wrapped": lambda text: "\n".join(text[at : at + 37] for at in range(0, len(text), 37)),
    "glued": lambda text: text.replace("\n", "saving to a/b 12/30"),
    "timers": lambda text: text.replace("\n", "\ntime (ms) | forward: 1.2 | backward: 2.4\n"),
    "validation": lambda text: text.replace("\n", "\n" + VALIDATION),
    "doubled": lambda text: "".join(2 * row for row in text.splitlines(keepends=True)),
    "no time": lambda text: re.sub(r"\[.*?\]", "", text),
    "2020": lambda text: re.sub(
        r"(consumed samples|global batch size|grad norm):[^|]*\|", "", text
    ),
    "deepspeed": lambda text: text.replace("| elapsed", "| consumed tokens: 4096 | elapsed"),
    "primus": lambda text: text.replace("23.4 |", "23.4/25.1 | TFLOP/s/GPU: 400.1/390.2 |"),
    "sample total": lambda text: text.replace(" | elapsed", "/ 8000 (0.10%) | elapsed"),
    "one odd line": lambda text: text.replace("| learning", "| extra: 1 | learning", 1),
    "holes of NUL": lambda text: text.replace("\n", "\n\0\0\0"),
}


@pytest.mark.parametrize("paste", PASTES)
def test_a_paste_reads_as_the_clean_log(tmp_path, paste):
    run = read_run(write(tmp_path, PASTES[paste](log(CURVE))))
    assert points(run) == PRINTED
    assert (run.notes, run.resumes) == ([], [])


@pytest.mark.parametrize("piece", [97, 1000, 5003])
def test_pieces_may_end_anywhere(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(sources, "PIECE", piece)
    text = PASTES["wrapped"](log(CURVE)).replace("\n", "\r\n")
    assert points(read_run(write(tmp_path, text))) == PRINTED


@settings(max_examples=30)
@given(st.lists(st.floats(1e-30, 1e30) | st.floats(1, 9), min_size=1, max_size=12))
def test_numbers_are_read_as_python_reads_them(tmp_path_factory, values):
    text = "".join(line(step, v, norm=v % 1000) for step, v in enumerate(values, 1))
    run = read_run(write(tmp_path_factory.mktemp("log"), text))
    assert list(points(run).values()) == [float(f"{v:.6E}") for v in values]
    assert list(points(run, "grad norm").values()) == [float(f"{v % 1000:.3f}") for v in values]


@pytest.mark.parametrize("gone", [{30}, {16}, set(range(5, 31)), set(CURVE)])
def test_a_vanished_loss_is_a_nan(tmp_path, gone):
    run = read_run(
        write(tmp_path, log({s: math.nan if s in gone else v for s, v in CURVE.items()}))
    )
    assert {step for step, value in points(run).items() if math.isnan(value)} == gone


def test_a_line_cut_anywhere_is_never_a_nan_or_another_number(tmp_path):
    last = line(3, CURVE[3])
    for length in range(len(last)):
        run = read_run(write(tmp_path, line(1, CURVE[1]) + line(2, CURVE[2]) + last[:length], "a"))
        assert points(run).items() <= PRINTED.items()
        assert set(points(run, "grad norm").values()) == {1.5}


@pytest.mark.parametrize("shown", [None, 0.0])
def test_a_step_that_the_loss_scaler_skipped_has_no_loss(tmp_path, shown):
    run = read_run(write(tmp_path, line(1, shown, skipped=1, norm=math.inf) + line(2, 9.0)))
    assert (points(run), points(run, "grad norm"), run.skipped) == ({2: 9.0}, {2: 1.5}, [1])


def test_a_skipped_step_with_a_nan_is_a_nan(tmp_path):
    run = read_run(write(tmp_path, line(1, 9.0) + line(2, None, skipped=1, nans=1)))
    assert math.isnan(points(run)[2])


def test_a_restart_replaces_the_steps_that_it_repeats(tmp_path):
    first = dump(lr=0.1) + log({s: 20.0 if s > 10 else CURVE[s] for s in range(1, 15)})
    second = dump(lr=0.2) + loaded(10) + log({s: v for s, v in CURVE.items() if s > 10})
    run = read_run(write(tmp_path, prefixed("3: ")(first + second)))
    assert points(run) == PRINTED
    assert (run.resumes, run.config) == ([11], {"lr": "0.1, then 0.2"})


def test_the_real_log_gives_its_arguments_and_every_metric():
    run = read_run(REAL / "0.21.0.log.gz")
    assert {name: curve.values[0] for name, curve in run.curves.items()} == {
        "lm loss": 5.711165,
        "load_balancing_loss": 1.077819,
        "grad norm": 2.878,
        "num zeros": 13696,
        "learning rate": 0.0015,
    }
    events = read_run(REAL / "0.21.0.tfevents.gz")
    assert len(run.config) > 800
    assert run.config.keys() - events.config.keys() == {"tensorboard_dir"}


def test_another_field_can_be_the_loss():
    run = read_run(REAL / "0.21.0.log.gz", loss="load_balancing_loss")
    assert (run.loss_name, points(run)[1]) == ("load_balancing_loss", 1.077819)


def test_versions_come_from_the_banner(tmp_path):
    banner = "NVIDIA Release 25.05 (build 1)\nPyTorch Version 2.8.0a0\nmegatron_core==0.18.2\n"
    run = read_run(write(tmp_path, banner + log(CURVE)))
    assert run.versions == {"container": "25.05", "torch": "2.8.0a0", "megatron-core": "0.18.2"}


def test_the_log_of_the_wrong_rank_is_refused_with_that_hint(tmp_path):
    with pytest.raises(BadInput, match="last rank"):
        read_run(write(tmp_path, dump(lr=0.1) + VALIDATION))
