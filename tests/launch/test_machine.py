import json
import os
import threading
from contextlib import ExitStack

import pytest
from harness_support import lossgap
from lossgap.errors import CannotRun
from lossgap.launch import installing, machine, slots
from lossgap.scenarios.loading import find_scenarios
from lossgap.worker.process import blame

LISTING = "GPU-aa, NVIDIA H100, 9.0\nGPU-bb, NVIDIA B200, 10.0\nGPU-cc, NVIDIA A100, 8.0\n"
TREE = """GPU 0: NVIDIA H100 (UUID: GPU-aa)
  MIG 3g.40gb     Device  0: (UUID: MIG-11)
  MIG 3g.40gb     Device  1: (UUID: MIG-22)
GPU 1: NVIDIA B200 (UUID: GPU-bb)
GPU 2: NVIDIA A100 (UUID: GPU-cc)
  MIG 1g.5gb      Device  0: (UUID: MIG-GPU-cc/7/0)
"""


@pytest.fixture
def simulate(monkeypatch, empty_cache):
    """A machine with CUDA torch, Transformer Engine and so many GPUs of one kind."""

    def install(sm, count=1, mode="Default", memory="[N/A]", **versions):
        listing = "".join(f"GPU-{n}, the GPU, {sm}, {mode}, {memory}\n" for n in range(count))
        versions = {"torch": "2.6.0a0+nv25.01"} | versions
        monkeypatch.setattr(machine, "gpus", lambda: machine.visible_gpus(listing, None))
        monkeypatch.setattr(machine, "package_version", lambda n: versions.get(n.replace("-", "_")))
        monkeypatch.setattr(machine, "has_module", lambda _: True)

    return install


def must_wait(device):
    stop = threading.Event()
    threading.Timer(0.1, stop.set).start()
    try:
        with slots.reserved(device, 1, stop):
            return False
    except slots.Stopped:
        return True


@pytest.mark.parametrize(
    ("visible", "families"),
    [(None, ["hopper", "blackwell", "ampere"]), ("2, GPU-a", ["ampere", "hopper"]), ("", [])],
)
def test_only_visible_gpus_are_used(visible, families):
    assert [gpu.family for gpu in machine.visible_gpus(LISTING, visible)] == families


@pytest.mark.usefixtures("empty_cache")
def test_ranks_get_a_gpu_each_and_jobs_spread_before_they_share(monkeypatch):
    monkeypatch.setattr(machine, "gpus", lambda: machine.visible_gpus(LISTING, None))
    monkeypatch.setenv("LOSSGAP_SLOTS", "9")
    with ExitStack() as held:
        taken = [
            held.enter_context(slots.reserved("cuda", n, threading.Event())) for n in (2, 1, 4)
        ]
    assert taken == [["GPU-aa", "GPU-bb"], ["GPU-cc"], ["GPU-aa", "GPU-bb", "GPU-cc"]]


@pytest.mark.usefixtures("empty_cache")
def test_work_waits_while_the_machine_is_full(monkeypatch):
    monkeypatch.setenv("LOSSGAP_SLOTS", "2")
    with slots.reserved("cpu", 8, threading.Event()):
        assert must_wait("cpu")
    with slots.reserved("cpu", 2, threading.Event()) as gpus:
        assert gpus == []


@pytest.mark.parametrize(
    ("visible", "found"),
    [
        ("0,2,-1,1", ["GPU-aa", "GPU-cc"]),
        ("1,7,0", ["GPU-bb"]),
        ("0,0", []),
        ("GPU-", []),
        ("NoDevFiles", []),
        ("MIG-22,MIG-11", ["MIG-22"]),
        ("MIG-GPU-cc/7/0", ["MIG-GPU-cc/7/0"]),
        ("MIG-33", []),
    ],
)
def test_the_variable_is_read_as_cuda_reads_it(visible, found):
    assert [gpu.uuid for gpu in machine.visible_gpus(LISTING, visible, TREE)] == found


@pytest.mark.usefixtures("empty_cache")
def test_ranks_share_a_mig_instance_which_is_of_its_gpus_family(tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text(
        f"#!/bin/sh\nif [ $1 = -L ]; then echo '{TREE}'; else echo '{LISTING}'; fi"
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-GPU-cc/7/0")
    monkeypatch.setattr(machine, "gpus", machine.gpus.__wrapped__)
    with slots.reserved("cuda", 2, threading.Event()) as taken:
        assert (taken, machine.gpus()[0].family) == (["MIG-GPU-cc/7/0"], "ampere")


THD = {
    "packed-sequences",
    *(f"thd-{n}{cp}" for n in ("extended-tail", "padded-lengths") for cp in ("", "-cp")),
}
MXFP8 = {"mxfp8-param-gather"}


@pytest.mark.parametrize(
    ("sm", "flash", "skipped"),
    [
        ("8.0", None, THD | MXFP8 | {"context-parallel", "fp8"}),
        ("8.9", "2.4.0", THD | MXFP8 | {"context-parallel"}),
        ("8.9", "2.7.4.post1", THD | MXFP8),
        ("9.0", None, MXFP8),
        ("10.3", None, set()),
        ("12.0", None, MXFP8),
    ],
)
def test_a_gpu_skips_what_transformer_engine_refuses_on_it(simulate, sm, flash, skipped):
    simulate(sm, flash_attn=flash, megatron_bridge="0.8.0")
    known = THD | MXFP8 | {"context-parallel", "fp8", "bf16", "sequence-parallel"}
    scenarios = find_scenarios(sorted(known))
    assert {s.name for s in scenarios if machine.unmet_need("cuda", s.needs)} == skipped


@pytest.mark.parametrize(("sm", "skips"), [("8.0", True), ("9.0", False)])
def test_a_users_job_without_an_attention_backend_skips_only_on_an_older_gpu(simulate, sm, skips):
    simulate(sm)
    error = ValueError("No dot product attention backend is available for the provided inputs.")
    assert isinstance(blame.own_error(error, probing=False), CannotRun) == skips


@pytest.mark.parametrize(
    ("message", "ours"),
    [("CUDA error: an illegal memory access was encountered", False), ("", True)],
)
def test_a_kernels_late_error_is_not_blamed_on_the_call_that_met_it(message, ours):
    # As if lossgap's own code had been waiting for the device.
    code = compile("raise error", blame.__file__, "exec")
    with pytest.raises(RuntimeError) as caught:
        exec(code, {"error": RuntimeError(message)})
    assert bool(blame.own_error(caught.value, probing=False)) == ours


def test_a_torch_that_is_too_old_is_named(simulate):
    simulate("9.0", torch="2.5.1")
    assert machine.unmet_need("cuda") == "needs torch 2.6 or later, not 2.5.1"


def test_an_exclusive_gpu_takes_one_rank(simulate, monkeypatch):
    simulate("9.0", count=2, mode="Exclusive_Process")
    monkeypatch.setenv("LOSSGAP_SLOTS", "16")
    with slots.reserved("cuda", 2, threading.Event()):
        assert must_wait("cuda")
    with (
        pytest.raises(CannotRun, match="needs 3 GPUs"),
        slots.reserved("cuda", 3, threading.Event()),
    ):
        pass


@pytest.mark.parametrize(("memory", "room"), [(81559, 32), (24564, 16), (2048, 2), ("[N/A]", 32)])
def test_a_small_gpu_gets_fewer_ranks(simulate, monkeypatch, memory, room):
    simulate("9.0", count=2, memory=memory)
    monkeypatch.setattr(machine, "cores", lambda: 64)
    monkeypatch.delenv("LOSSGAP_SLOTS", raising=False)
    assert slots.slot_count("cuda") == room


def test_a_prohibited_gpu_is_not_used(simulate):
    simulate("9.0", mode="Prohibited")
    assert machine.choose_device(None) == "cpu"


@pytest.mark.parametrize("jobs", [(1, 1), (2,), (4,)])
def test_two_slots_are_two_on_eight_gpus(simulate, monkeypatch, jobs):
    simulate("9.0", count=8)
    monkeypatch.setenv("LOSSGAP_SLOTS", "2")
    with ExitStack() as held:
        taken = [held.enter_context(slots.reserved("cuda", n, threading.Event())) for n in jobs]
        assert must_wait("cuda")
    assert len({gpu for each in taken for gpu in each}) == sum(jobs)
    assert not must_wait("cuda")


def test_the_commands_install_only_what_is_missing(simulate, monkeypatch):
    simulate("9.0", megatron_bridge="0.8.0")
    assert installing.missing() == {}
    simulate("9.0", torch="2.13.0+cpu", megatron_bridge="0.8.0")
    monkeypatch.setattr(machine, "has_module", lambda name: name != "transformer_engine")
    assert [command.partition(" -m ")[2] for command in installing.missing().values()] == [
        "pip install --force-reinstall torch==2.13.0",
        "pip install --no-build-isolation 'transformer-engine[pytorch]'",
    ]


def test_doctor_prints_the_commands(tmp_path):
    (tmp_path / "megatron/core").mkdir(parents=True)
    arguments = ("doctor", "--target", tmp_path, "--device", "cpu")
    assert json.loads(lossgap(*arguments, "--json").stdout)["install"] == installing.missing()
    text = lossgap(*arguments).stdout
    assert all(command in text for command in installing.missing().values())
