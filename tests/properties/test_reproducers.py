import ast
import builtins
import os
import shlex
import subprocess
import symtable
import sys

import pytest
from hypothesis import find, settings
from lossgap.properties.catalog import PROPERTIES
from lossgap.properties.model import Finding, Trial
from lossgap.properties.reproducers import reproducer
from lossgap.properties.running import run_property

FIRST = settings(database=None, derandomize=True, phases=["generate"])
QUICK = "router-padding-routes"


def script_for(checked, driver, invariant, device):
    trial = Trial(driver=driver.call, case=repr(find(driver.cases, bool, settings=FIRST)))
    return reproducer(checked, Finding(trial=trial, invariant=invariant, message=""), device)


def globals_read(table):
    own = {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return own.union(*map(globals_read, table.get_children()))


def run_as_told(script, session, folder):
    """With the command on the script's first line, and without lossgap on the path."""
    (folder / "reproduce.py").write_text(script)
    (folder / "lossgap.py").write_text("raise ImportError('a reproducer imports lossgap')")
    program, *arguments = shlex.split(script.splitlines()[0].removeprefix("#"))
    launcher = ["-m", "torch.distributed.run", "--standalone"] if program == "torchrun" else []
    path = os.pathsep.join([str(session.target.root), os.environ.get("PYTHONPATH", "")])
    env = os.environ | {"PYTHONPATH": path, "TORCHDYNAMO_DISABLE": "1"}
    if session.device == "cpu":
        env["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, *launcher, *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("checked", PROPERTIES.values(), ids=PROPERTIES)
def test_a_reproducer_needs_only_torch_and_megatron(checked):
    allowed = {"torch", "megatron", "transformer_engine_torch", *sys.stdlib_module_names}
    for driver in checked.drivers:
        for invariant in checked.invariants:
            script = script_for(checked, driver, invariant.__name__, "cpu")
            table = symtable.symtable(script, "reproduce.py", "exec")
            defined = {s.get_name() for s in table.get_symbols() if s.is_local()}
            assert globals_read(table) - defined - set(dir(builtins)) == set()
            for node in ast.walk(ast.parse(script)):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    module = getattr(node, "module", node.names[0].name)
                    assert module.partition(".")[0] in allowed


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == QUICK else [pytest.mark.nightly])
        for name, checked in PROPERTIES.items()
        if not checked.needs
    ],
)
def test_a_reproducer_runs_alone_and_agrees(name, lossgap_session, tmp_path):
    result = run_property(lossgap_session, name)
    if result.outcome == "cannot-run":
        pytest.skip(result.message)
    checked = PROPERTIES[name]
    if result.outcome == "fails":
        assert result.reproducer in result.message
        ran = run_as_told(result.reproducer, lossgap_session, tmp_path)
        assert ran.returncode != 0
        assert result.broken.partition(": ")[2].partition(" (")[0] in ran.stderr
    else:
        script = script_for(checked, checked.drivers[0], checked.invariants[-1].__name__, "cpu")
        ran = run_as_told(script, lossgap_session, tmp_path)
        assert ran.returncode == 0, ran.stderr


@pytest.mark.gpu
def test_a_reproducer_runs_alone_on_a_gpu(lossgap_gpu_session, tmp_path):
    checked = PROPERTIES["thd-attention"]
    script = script_for(checked, checked.drivers[0], "gradients_agree", "cuda")
    ran = run_as_told(script, lossgap_gpu_session, tmp_path)
    assert ran.returncode == 0, ran.stderr
