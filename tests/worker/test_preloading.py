import subprocess
import sys

import psutil
import pytest
from harness_support import SUPPORT
from lossgap.launch.protocol import Task

# As torch does it: the first question starts CUDA, which asks again; a fork cannot use it after.
ASK_ON_IMPORT = """
import os, types, torch
from lossgap.worker.process import preloading

started_in = []

def get_device_properties(device=None):
    if not started_in:
        started_in.append(os.getpid())
        torch.cuda.get_device_capability(0)
    assert started_in == [os.getpid()], "initialization error"
    return types.SimpleNamespace(name="the GPU", major=9, minor=0)

torch.cuda.get_device_properties = get_device_properties
with preloading._query_gpu_in_subprocess():
    print(torch.cuda.get_device_name(0), started_in)
"""


def test_asking_about_the_gpu_starts_nothing_in_the_parent():
    asked = subprocess.run([sys.executable, "-c", ASK_ON_IMPORT], capture_output=True, text=True)
    assert asked.stdout == "the GPU []\n", asked.stderr


@pytest.mark.gpu
def test_the_parent_keeps_the_whole_target_warm(lossgap_gpu_session):
    # Of this task's parent: that of a job with flash-linear-attention has to stay cold.
    task = Task(call="leaking:whereabouts", paths=(str(SUPPORT),), repeat=7)
    parent = lossgap_gpu_session.execute(task, "task").reports[0].value["parent"]
    # A parent that has started CUDA begins again, and is told before which module to stop.
    assert psutil.Process(parent).cmdline()[-1] == "warm"
