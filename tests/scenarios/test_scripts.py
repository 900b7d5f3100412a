"""Scripts that show a scenario with only torch and Megatron."""

import ast
import builtins
import os
import subprocess
import symtable
import sys

import pytest
from harness_support import CHECKOUT, lossgap
from lossgap.errors import CannotRun
from lossgap.scenarios.loading import find_scenarios, load_scenario
from lossgap.scenarios.scripts import script_for
from lossgap.targets.model import PINNED_RELEASE
from lossgap.targets.resolving import resolve_target

FINDINGS = find_scenarios(["findings"])
QUICK = "global-aux-loss-repeated-mtp-recompute"
ADVICE = """
from lossgap import Around
def _halved(call): return call() / 2
HALVED = Around("megatron.core:absent", _halved)
def _inside(call):
    from lossgap.worker.process import context
INSIDE = Around("megatron.core:absent", _inside)
"""


def globals_read(table):
    own = {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return own.union(*map(globals_read, table.get_children()))


def check_stands_alone(script):
    table = symtable.symtable(script, "script.py", "exec")
    defined = {s.get_name() for s in table.get_symbols() if s.is_local()}
    assert globals_read(table) - defined - {*dir(builtins), "__name__"} == set()
    allowed = {"torch", "typing_extensions", "numpy", "megatron", *sys.stdlib_module_names}
    for node in ast.walk(ast.parse(script)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert getattr(node, "module", node.names[0].name).partition(".")[0] in allowed


def run_alone(script, folder, *arguments):
    (folder / "script.py").write_text(script)
    (folder / "lossgap.py").write_text("raise ImportError('a script imports lossgap')")
    root = str(resolve_target(PINNED_RELEASE).root)
    env = os.environ | {"PYTHONPATH": root, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "script.py", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(
    "name",
    [
        *("legacy-checkpoint-expert-shards", "logged-norm-overlapped-gather"),
        *("router-position-policy", "te-cudagraph-fp32"),
        *("packed-sequences", "megatron-fsdp", "own-process-groups", "label-smoothing"),
    ],
)
def test_a_script_needs_only_torch_and_megatron(name):
    check_stands_alone(script_for(*find_scenarios([name]), None))


def test_only_a_job_that_fuses_weight_gradients_gets_the_stand_in_for_apex():
    names = ["weight-sharding-fused-wgrad", "weight-sharding-offloading"]
    scripts = [script_for(*find_scenarios([name]), None) for name in names]
    assert ["+= fusion_in_te_layers_alone()" in script for script in scripts] == [True, False]
    check_stands_alone(scripts[0])


def test_a_users_advice_is_copied_unless_it_needs_lossgap(tmp_path):
    (tmp_path / "mine.py").write_text(ADVICE)
    file = tmp_path / "s.yaml"
    file.write_text("job: {base: tiny-dense, advice: ['mine:HALVED']}\nreference: {advice: []}")
    script = script_for(load_scenario(file), None, cpu=False)
    check_stands_alone(script)
    assert ("def _halved" in script, "def redirect_cuda_to_cpu" in script) == (True, False)
    file.write_text(file.read_text().replace("HALVED", "INSIDE"))
    with pytest.raises(CannotRun, match="mine:_inside needs lossgap itself"):
        script_for(load_scenario(file), None)


def test_a_key_that_a_script_cannot_express_is_refused():
    with pytest.raises(CannotRun, match="the job's key 'builder'"):
        script_for(*find_scenarios(["ddp-capture-stream-get-model"]), None)


def test_the_command_writes_what_it_can_and_says_why_not_the_rest(tmp_path):
    done = lossgap("script", "expert-bias-exact-counts", "mtp-own-stage", cwd=tmp_path)
    assert (done.returncode, "expert-bias-exact-counts: no script" in done.stdout) == (125, True)
    assert [file.name for file in (tmp_path / "out/scripts").iterdir()] == ["mtp-own-stage.py"]


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(each, id=each.name, marks=[pytest.mark.nightly] * (each.name != QUICK))
        for each in FINDINGS
        if not each.needs
    ],
)
def test_a_findings_script_shows_its_symptom(scenario, tmp_path):
    ran = run_alone(script_for(scenario, None), tmp_path)
    symptom = scenario.symptom
    # A script compares no activations, and so sees them in the loss.
    name = (symptom.tensor or "").replace("activation/*", "lm loss").strip("*").rpartition("*")[2]
    assert ran.returncode == 1
    assert (f"{name}" if name else symptom.text) in ran.stdout + ran.stderr


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("distributed-optimizer", []), ("llama3", []), ("mla-tensor-parallel", ["--fix"])],
)
def test_a_script_of_a_healthy_job_exits_0(name, arguments, lossgap_session, tmp_path):
    script = script_for(*find_scenarios([name]), lambda: lossgap_session)
    ran = run_alone(script, tmp_path, *arguments)
    assert (ran.returncode, "\n0 of " in ran.stdout) == (0, True), ran.stdout + ran.stderr


@pytest.mark.nightly
def test_a_script_fails_against_the_numbers_of_transformers(lossgap_session, tmp_path):
    job = f"{{base: {CHECKOUT}/scenarios/families/qwen3-moe.yaml, ranks: 2, steps: 1}}"
    (tmp_path / "s.yaml").write_text(f"job: {job}\nreference: {{engine: transformers}}")
    ran = run_alone(
        script_for(load_scenario(tmp_path / "s.yaml"), lambda: lossgap_session), tmp_path
    )
    assert (ran.returncode, "router.weight| is off" in ran.stdout) == (1, True)
