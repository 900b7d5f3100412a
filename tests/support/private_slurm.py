"""A real Slurm of the test's own: its daemons, key and ports, all on this machine's loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "sinfo", "squeue", "scancel")
_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])


def why_not() -> str | None:
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=_PATH)]:
        return f"needs Slurm and MUNGE; not installed: {', '.join(missing)}"
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        return "the host name is not on the loopback, and Slurm's daemons would listen beyond it"
    return None


@contextmanager
def running():
    """Yields the path for SLURM_CONF, or None if the node does not come up."""
    # MUNGE wants a short socket path that everyone can traverse.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, ExitStack() as stack:
        root = Path(name)
        root.chmod(0o755)
        (root / "key").write_bytes(os.urandom(128))
        (root / "key").chmod(0o600)
        (root / "slurm.conf").write_text(_configuration(root))
        env = os.environ | {"SLURM_CONF": str(root / "slurm.conf"), "PATH": _PATH}
        log = stack.enter_context((root / "daemons.log").open("w"))

        def start(*command):
            daemon = subprocess.Popen(command, env=env, stdout=log, stderr=log, cwd=root)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        def ask(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()

        files = [f"--{kind}-file={root}/munge.{kind}" for kind in ("pid", "log", "seed")]
        start("munged", "-F", f"--socket={root}/munge", f"--key-file={root}/key", *files)
        _within(10, (root / "munge").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        up = _within(30, lambda: ask("sinfo", "--noheader", "--format=%T") == "idle")
        try:
            yield root / "slurm.conf" if up else None
        finally:
            if up:
                ask("scancel", f"--user={getpass.getuser()}")
                _within(30, lambda: not ask("squeue", "--noheader"))


def _within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return met


def _configuration(root):
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        ports = first.getsockname()[1], second.getsockname()[1]
    return f"""
ClusterName=test
SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={getpass.getuser()}
SlurmdUser={getpass.getuser()}
AuthInfo=socket={root}/munge
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES State=UP
"""
