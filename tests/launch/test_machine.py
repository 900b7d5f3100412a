import threading
from contextlib import ExitStack

import pytest
from lossgap.launch import machine, slots

LISTING = "GPU-aa, NVIDIA H100, 9.0\nGPU-bb, NVIDIA B200, 10.0\nGPU-cc, NVIDIA A100, 8.0\n"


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
    stop = threading.Event()
    with slots.reserved("cpu", 8, stop):
        threading.Timer(0.2, stop.set).start()
        with pytest.raises(slots.Stopped), slots.reserved("cpu", 1, stop):
            pass
    with slots.reserved("cpu", 2, threading.Event()) as gpus:
        assert gpus == []
