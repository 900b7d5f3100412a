import subprocess
import sys

import lossgap


def test_the_exports_are_exactly_the_promised_ones():
    promised = [
        "Around",
        "Defect",
        "Fix",
        "LossgapError",
        "Recorder",
        "Verdict",
        "compare",
        "load_trace",
        "run",
    ]
    assert lossgap.__all__ == promised
    assert all(callable(getattr(lossgap, name)) for name in promised)


def test_nothing_outside_the_worker_loads_torch():
    script = (
        "import sys, lossgap, lossgap.cli, lossgap.pytest_plugin\n"
        "from lossgap.scenarios.loading import find_scenarios\n"
        "find_scenarios(); [getattr(lossgap, name) for name in lossgap.__all__]\n"
        "print(sorted({'torch', 'megatron'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
