"""Whose fault an exception is: Megatron's, lossgap's, or that of a package which is not here."""

import importlib.util
import re
import traceback
from pathlib import Path

from lossgap.errors import BrokenTarget, CannotRun, LossgapError
from lossgap.launch import machine
from lossgap.traces.schema import Failure
from lossgap.worker.cpu import no_triton
from lossgap.worker.process.sources import is_library

_PACKAGE = Path(__file__).parents[2]
# These pass Megatron's calls on, or stand in for its code, so the fault is the caller's.
_TRANSPARENT = (_PACKAGE / "patching.py", _PACKAGE / "worker" / "cpu")
_FIXES = _PACKAGE / "fixes"
# What Megatron needs only for some features: the module, and the name in its messages.
_OPTIONAL = {
    "apex": "apex",
    "causal_conv1d": "causal.conv1d",
    "deep_ep": "deep.?ep",
    # Megatron takes a release without this module for none at all, from 0.21 on.
    "emerging_optimizers.legacy_soap": "emerging.optimizers?",
    "fast_hadamard_transform": "fast.hadamard.transform",
    "fla": "fla|flash.linear.attention",
    "flash_attn": "flash.?attn|flash.?attention",
    "grouped_gemm": "grouped_gemm",
    "mamba_ssm": "mamba.?ssm",
    "modelopt": "modelopt",
    "nvidia_resiliency_ext": "nvidia.resiliency.ext|nvrx",
    "sentencepiece": "sentencepiece",
    "tensorboard": "tensorboard",
    "tiktoken": "tiktoken",
    "transformer_engine": "transformer.?engine|(?-i:TE)",
    "transformers": "transformers",
    "wandb": "wandb",
}
_LACKING = re.compile(r"install|requir|availab|import|no module|not found|\bHAVE_", re.IGNORECASE)
# A kernel's fault is raised by whichever call next waits for the device, often the recorder's.
_LATE = re.compile(r"CUDA error: (device-side assert|an illegal memory access|misaligned address)")
_MOST_FRAMES = 4
_MOST_DETAIL = 50_000


class WrongShape(Exception):
    """lossgap raises this about what the model returned, so it is a crash of Megatron's."""


def message_of(error: BaseException) -> str:
    """Many of Megatron's assertions carry no message."""
    frames = traceback.extract_tb(error.__traceback__)
    return str(error).strip() or (_place(frames[-1]) if frames else "no message")


def failure_of(rank: int, error: BaseException) -> Failure:
    details = "".join(traceback.format_exception(error))[-_MOST_DETAIL:]
    return Failure(
        rank=rank, error=type(error).__name__, message=message_of(error), details=details
    )


def import_error(error: BaseException, module: str) -> LossgapError:
    """For an exception while `module` was imported. It is never a reason to skip."""
    frames = [frame for frame in _frames(error) if frame.name == "<module>"]
    lines = "".join(traceback.format_list(frames[-_MOST_FRAMES:]))
    text = f"{type(error).__name__}: {message_of(error)}\n{lines}".strip()
    if package := _missing_module(error):
        return LossgapError(f"it imports {package}, which is not installed. {text}")
    if no_triton.is_involved(error):
        return LossgapError(f"it may need the real Triton: pip install triton. {text}")
    # The module whose own code was running when it broke.
    broken = frames[-1].filename if frames else ""
    if not module.startswith("megatron") or is_library(broken):
        return LossgapError(f"the fault is not in Megatron's code. {text}")
    return BrokenTarget(text)


def own_error(error: BaseException, *, probing: bool) -> LossgapError | None:
    """What to raise in place of an exception that is no crash of Megatron's."""
    if isinstance(error, LossgapError):
        return error
    text = f"{type(error).__name__}: {message_of(error)}"
    if gpu := _gpu_without_attention(error):
        return CannotRun(f"Transformer Engine has no attention backend for this job on {gpu}")
    if package := _optional_package(error):
        return CannotRun(f"needs the package {package}, which is not here: {message_of(error)}")
    if package := _missing_module(error):
        return LossgapError(f"the job imports {package}, which is not installed")
    if isinstance(error, WrongShape) or _LATE.search(str(error)):
        return None
    callers = (frame for frame in reversed(_frames(error)) if not _is_transparent(frame, probing))
    frame = next(callers, None)
    if frame is None or not Path(frame.filename).is_relative_to(_PACKAGE):
        return None
    if probing and isinstance(error, ImportError):
        lacking = message_of(error).removesuffix(f" ({error.path})")
        return CannotRun(f"this Megatron lacks what the probe calls: {lacking}")
    return LossgapError(f"lossgap's fault, not Megatron's: {text} at {_place(frame)}")


def _is_transparent(frame: traceback.FrameSummary, probing: bool) -> bool:
    path = Path(frame.filename)
    if not path.is_relative_to(_PACKAGE):
        return is_library(frame.filename) or frame.filename.startswith("<")
    # In a job, a switch repeats Megatron's old code, crashes included.
    return any(map(path.is_relative_to, _TRANSPARENT if probing else (*_TRANSPARENT, _FIXES)))


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    return list(traceback.extract_tb(error.__traceback__))


def _place(frame: traceback.FrameSummary) -> str:
    return f"{frame.line} ({Path(frame.filename).name}:{frame.lineno})"


def _missing_module(error: BaseException) -> str | None:
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    package = (name or "").partition(".")[0]
    return package if package and package != "megatron" and not _is_here(package) else None


def _optional_package(error: BaseException) -> str | None:
    message = message_of(error).replace("HAVE_", "HAVE_ ")
    deliberate = isinstance(error, ImportError | AssertionError | RuntimeError | ValueError)
    for module, name in _OPTIONAL.items() if deliberate and _LACKING.search(message) else ():
        if re.search(rf"\b({name})\b", message, re.IGNORECASE) and not _is_here(module):
            return module
    return None


def _gpu_without_attention(error: BaseException) -> str | None:
    """On Hopper and data-centre Blackwell every backend exists, so there the job is to blame."""
    if "No dot product attention backend is available" not in str(error):
        return None
    lacking = (gpu for gpu in machine.gpus() if not (9, 0) <= gpu.capability < (12, 0))
    return next((gpu.name for gpu in lacking), None)


def _is_here(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ValueError, ImportError):
        return False
