"""The environment that makes runs repeat."""

import os
import re
from pathlib import Path

from lossgap.launch.interpreters import isolated_path
from lossgap.launch.machine import Device
from lossgap.targets.model import Target, is_library_folder

_EVERYWHERE = {
    "NCCL_ALGO": "Ring",
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Compiling Megatron's fused functions costs more than a short job. A job's `env` can undo it.
    "TORCHDYNAMO_DISABLE": "1",
}
_BY_DEVICE = {
    # One instruction set, so that CPUs of different ages compute the same bits.
    "cpu": {"ATEN_CPU_CAPABILITY": "avx2", "MKL_CBWR": "COMPATIBLE", "ONEDNN_MAX_CPU_ISA": "AVX2"},
    "cuda": {
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "NVTE_ALLOW_NONDETERMINISTIC_ALGO": "0",
        # Transformer Engine multiplies fp32 in TF32 otherwise, which has 13 fewer bits.
        "NVIDIA_TF32_OVERRIDE": "0",
        "TRITON_F32_DEFAULT": "ieee",
        # Mamba's kernels would otherwise be chosen by timing them.
        "MAMBA_DETERMINISTIC": "1",
    },
}
# Read only once a job has started, so a job that sets it needs no warm parent of its own.
SET_BY_RANKS = ("CUDA_DEVICE_MAX_CONNECTIONS", "NVTE_APPLY_QK_LAYER_SCALING")
_NUMERICAL_PREFIXES = (
    "NVTE_",
    "CUBLAS",
    "CUDNN_FRONTEND",
    "NCCL_ALGO",
    "NCCL_PROTO",
    "TORCH_ALLOW",
)
# What shells, terminals, CI services and schedulers change from one command to the next.
_INCIDENTAL = re.compile(
    r"_|OLDPWD|PWD|SHLVL|HOSTNAME|TMPDIR|TERM\w*|COLORTERM|COLUMNS|LINES|(NO|FORCE)_COLOR|LS_COLORS"
    r"|PS1|DISPLAY|WINDOWID|TMUX\w*|STY|MAKE(FLAGS|LEVEL)|MFLAGS|INVOCATION_ID|JOURNAL_STREAM"
    r"|LOSSGAP_(CACHE|SLOTS|STORE|STORE_MB|WHEELS)|\w*_TOKEN"
    # Importing tensorboardX sets this one.
    r"|CRC32C_SW_MODE"
    r"|(SSH|XDG|DBUS|VSCODE|PYTEST|GIT|GITHUB|RUNNER|ACTIONS|CI|GITLAB|BUILDKITE|SLURM)_\w+"
)


def numerical_env(device: Device, job_env: dict[str, str]) -> dict[str, str]:
    """The variables that can change a result: inherited ones, then ours, then the job's."""
    inherited = {k: v for k, v in os.environ.items() if k.startswith(_NUMERICAL_PREFIXES)}
    return inherited | _EVERYWHERE | _BY_DEVICE[device] | job_env


def changes_results(variable: str) -> bool:
    ours = (_EVERYWHERE, *_BY_DEVICE.values())
    return variable.startswith(_NUMERICAL_PREFIXES) or any(variable in names for names in ours)


def inherited_env() -> dict[str, str]:
    """All variables but those known not to matter: a fork or a patch may read any other."""
    return {name: value for name, value in os.environ.items() if not _INCIDENTAL.fullmatch(name)}


def worker_env(
    target: Target, device: Device, job_env: dict[str, str], python: str | None = None
) -> dict[str, str]:
    env = dict(os.environ) | numerical_env(device, job_env)
    harness = Path(__file__).resolve().parents[2]
    # On this path, a folder of libraries would come before the standard library.
    first = [] if is_library_folder(target.root) else [str(target.root)]
    # Where lossgap is not installed, the worker must still find the copy that runs here.
    last = [] if is_library_folder(harness) else [str(harness)]
    if python:
        first, last = (
            [isolated_path(target.root / "megatron"), isolated_path(harness / "lossgap")],
            [],
        )
    elif not first and target.form != "installed":
        first = [isolated_path(target.root / "megatron")]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [*first, env.get("PYTHONPATH"), *last]))
    env["PYTHONUNBUFFERED"] = "1"
    env["PYTHONSAFEPATH"] = "1"
    # Asking whether CUDA is there must not start it, or the warm parent could not fork.
    env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    if device == "cpu":
        env["CUDA_VISIBLE_DEVICES"] = ""
        # Some commits build an extension on import, for which torch needs a GPU or this.
        env.setdefault("TORCH_CUDA_ARCH_LIST", "9.0")
    return env
