import json
import signal
import subprocess
import sys
import time

import psutil
import pytest
from harness_support import LOSSGAP, SUPPORT, lossgap
from lossgap import Verdict, compare, load_trace
from lossgap.launch.protocol import Task
from lossgap.targets.model import PINNED_RELEASE

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node"]
PRETRAIN_FLAGS = """--num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 16
--max-position-embeddings 16 --micro-batch-size 2 --global-batch-size 4 --train-iters 4 --lr 1e-2
--tokenizer-type NullTokenizer --vocab-size 63 --eval-iters 1 --eval-interval 4 --log-interval 1
--num-workers 0 --transformer-impl local --no-persist-layer-norm --no-masked-softmax-fusion
--no-gradient-accumulation-fusion"""


def record(folder, *command, options=(), env=None):
    options = ["--device", "cpu", *options]
    return lossgap("record", "-o", "t.json", *options, "--", *command, cwd=folder, env=env)


def target_of(session):
    return ["--target", session.target.spec]


def test_a_script_that_crashes_under_torchrun_keeps_its_steps(lossgap_session, tmp_path):
    options = [*target_of(lossgap_session), "--json"]
    done = record(tmp_path, *TORCHRUN, 2, SUPPORT / "own_loop.py", 3, options=options)
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["failure"]["message"] == "the loop gave up"
    assert [file.name for file in tmp_path.iterdir()] == ["t.json"]

    whole = str(tmp_path / "whole.json")
    task = Task(call="recorded_loops:scheduled", arguments={"path": whole}, paths=(str(SUPPORT),))
    lossgap_session.execute(task, "one rank")
    crashed = load_trace(tmp_path / "t.json")
    crashed.failure = None
    comparison = compare(whole, crashed, until=2)
    assert (comparison.verdict, comparison.steps_compared) == (Verdict.WITHIN_NOISE, 2)
    assert crashed.kinds == load_trace(whole).kinds


def test_a_loop_without_megatrons_flags_is_held_to_the_invariants(lossgap_session, tmp_path):
    options = [*target_of(lossgap_session), "--invariants", "--json"]
    done = record(tmp_path, *TORCHRUN, 1, SUPPORT / "own_loop.py", options=options)
    assert done.returncode == 0, done.stderr
    verdict = json.loads(done.stdout)["invariants"]
    assert verdict["compared"]["invariant/zeros"] == 3
    assert verdict["compared"]["invariant/update"] > 50
    assert "hyperparameters" in verdict["unchecked"]


def test_a_pretrain_script_is_recorded_as_its_log_tells_it(tmp_path):
    command = [*TORCHRUN, 1, SUPPORT / "own_pretrain.py", *PRETRAIN_FLAGS.split()]
    options = ["--target", PINNED_RELEASE, "--tensors-every", "4"]
    done = record(tmp_path, *command, options=options)
    assert done.returncode == 0, done.stderr
    trace = load_trace(tmp_path / "t.json")
    (tmp_path / "log").write_text(done.stdout)
    comparison = compare(tmp_path / "log", trace)
    assert (comparison.verdict, comparison.steps_compared) == (Verdict.IDENTICAL, 4)
    assert [step.step for step in trace.steps if step.tensors] == [1, 2, 4]
    assert [step.samples for step in trace.steps] == [4, 8, 12, 16]
    assert trace.kinds == ["batch", "routing", "activation", "grad", "optimizer", "param", "buffer"]
    assert "lm loss validation" in trace.steps[-1].metrics
    assert trace.provenance.target == f"megatron-core {PINNED_RELEASE}"


@pytest.mark.nightly
def test_calibration_gives_a_script_its_noise(lossgap_session, tmp_path):
    options = [*target_of(lossgap_session), "--calibrate"]
    done = record(tmp_path, *TORCHRUN, 1, SUPPORT / "own_loop.py", options=options)
    assert done.returncode == 0, done.stderr
    noise = load_trace(tmp_path / "t.json").noise
    assert noise.runs == 8
    assert 2**-23 < noise.scales["grad/decoder.layers.0.mlp.linear_fc1.weight"][-1] < 1e-3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([sys.executable, "-c", "pass"], "no process of the command took an optimizer step"),
        ([sys.executable, "-c", "exit(7)"], "ended by exit code 7"),
        (["no-such-launcher", "x.py"], "cannot run no-such-launcher: No such file"),
        (["a.yaml", "b.yaml"], "record takes one job, or a command"),
    ],
)
def test_a_command_that_does_not_train_leaves_no_trace(tmp_path, command, message):
    done = record(tmp_path, *command)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


def test_the_command_keeps_its_words_and_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.greeting = 'hello'")
    script = "import sys; print(sys.greeting, sys.argv[1:], 'lossgap' in sys.modules)"
    path = f"{tmp_path}:{SUPPORT.parent.parent / 'harness'}"
    words = ["--json", "a b; $HOME"]
    done = record(tmp_path, sys.executable, "-c", script, *words, env={"PYTHONPATH": path})
    assert done.stdout == f"hello {words} False\n"


def test_stopping_the_recording_ends_the_whole_command(tmp_path):
    shell = "sleep 100 & echo $! > pid.partial; mv pid.partial pid; wait"
    command = [*LOSSGAP, "record", "-o", "t.json", "--", "sh", "-c", shell]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as recording:
        while not (tmp_path / "pid").exists() and recording.poll() is None:
            time.sleep(0.05)
        sleeper = psutil.Process(int((tmp_path / "pid").read_text()))
        recording.send_signal(signal.SIGTERM)
        assert "the recording was stopped" in recording.communicate()[1]
    assert not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE
    assert [file.name for file in tmp_path.iterdir()] == ["pid"]
