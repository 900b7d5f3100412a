"""What this machine has, found without importing torch."""

import functools
import importlib.util
import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Literal

from packaging.version import Version

from lossgap.errors import BadInput, nearest
from lossgap.launch.interpreters import interpreter
from lossgap.needs import PACKAGES, Need
from lossgap.traces.schema import Platform

Device = Literal["cpu", "cuda"]
DEVICES: tuple[Device, ...] = ("cpu", "cuda")

_FAMILIES = {(10, 0): "blackwell", (9, 0): "hopper", (8, 9): "ada", (8, 0): "ampere"}


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    capability: tuple[int, ...]
    # The compute mode, as nvidia-smi spells it.
    mode: str = "Default"
    # In MiB, where it is known.
    memory: int | None = None

    @property
    def family(self) -> str:
        known = (name for oldest, name in _FAMILIES.items() if self.capability >= oldest)
        return next(known, "sm" + "".join(map(str, self.capability)))


@functools.cache
def gpus() -> tuple[Gpu, ...]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    fields = "uuid,name,compute_cap,compute_mode,memory.total"
    listing = _nvidia_smi(f"--query-gpu={fields}", "--format=csv,noheader,nounits")
    return visible_gpus(listing, visible, _nvidia_smi("-L") if "MIG-" in (visible or "") else "")


def _nvidia_smi(*options: str) -> str:
    try:
        return subprocess.run(
            ["nvidia-smi", *options], capture_output=True, text=True, timeout=60, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def visible_gpus(listing: str, visible: str | None, tree: str = "") -> tuple[Gpu, ...]:
    """The GPUs that CUDA would offer. `tree` is from `nvidia-smi -L`, which shows MIG instances."""
    found = [_listed(*line.split(", ")) for line in listing.splitlines() if line.strip()]
    if visible is not None:
        found = _chosen(visible, found, _instances(tree, found))
    return tuple(gpu for gpu in found if gpu.mode != "Prohibited")


def _listed(uuid: str, name: str, sm: str, mode: str = "Default", memory: str = "") -> Gpu:
    capability = tuple(map(int, sm.split(".")))
    return Gpu(uuid, name, capability, mode, int(memory) if memory.isdecimal() else None)


def _chosen(visible: str, whole: list[Gpu], instances: list[Gpu]) -> list[Gpu]:
    """CUDA stops at the first entry that names no single GPU, and offers none if one repeats."""
    chosen: list[Gpu] = []
    for entry in map(str.strip, visible.split(",")):
        if entry.startswith(("GPU-", "MIG-")):
            named = [gpu for gpu in whole + instances if gpu.uuid.startswith(entry)]
        else:
            named = whole[int(entry) :][:1] if entry.isdecimal() else []
        if len(named) != 1:
            break
        if named[0] in chosen:
            return []
        chosen += named
    # NCCL does not span MIG instances, so the ranks share one.
    return [gpu for gpu in chosen if gpu in instances][:1] or chosen


def _instances(tree: str, whole: list[Gpu]) -> list[Gpu]:
    by_uuid, parent, instances = {gpu.uuid: gpu for gpu in whole}, None, []
    for uuid in re.findall(r"\(UUID: (\S+)\)", tree):
        if not uuid.startswith("MIG-"):
            parent = by_uuid.get(uuid)
        elif parent:
            instances.append(replace(parent, uuid=uuid, memory=None))
    return instances


def cores() -> int:
    return len(os.sched_getaffinity(0))


def package_version(name: str, python: str | None = None) -> str | None:
    if python:
        found = metadata.distributions(name=name, path=interpreter(python).path)
        return next((package.version for package in found), None)
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def has_module(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def choose_device(requested: str | None) -> Device:
    """The requested device, or the GPU if it can be used."""
    if requested is None:
        return "cpu" if unmet_need("cuda") else "cuda"
    for device in DEVICES:
        if device == requested:
            return device
    raise BadInput(f"unknown device '{requested}'. {nearest(requested, DEVICES)}")


def gpu_needs(needs: Iterable[Need]) -> list[Need]:
    return sorted(need for need in needs if need not in PACKAGES)


def unmet_need(device: Device, needs: Iterable[Need] = ()) -> str | None:
    """Why work with these needs cannot run on `device` here, or None if it can."""
    needs = set(needs)
    torch = package_version("torch")
    if torch is None:
        return "torch is not installed"
    if Version(torch).release < (2, 6):
        return f"needs torch 2.6 or later, not {torch}"
    if device == "cpu" and (on_gpu := gpu_needs(needs)):
        kinds = {"cuda" if "attention" in need else need for need in on_gpu}
        return f"needs a GPU ({', '.join(sorted(kinds))})"
    if lacked := [name for name in PACKAGES if name in needs and not package_version(name)]:
        return f"needs {PACKAGES[lacked[0]]}"
    if device == "cpu":
        return None
    if not gpus():
        return "needs a GPU, and nvidia-smi shows none"
    if torch.endswith("+cpu"):
        return f"needs a CUDA build of torch, not {torch}"
    if not has_module("transformer_engine"):
        return "needs Transformer Engine; `lossgap doctor` prints the command that installs it"
    lacking = ((gpu, _lacking(gpu, need)) for gpu in gpus() for need in sorted(needs))
    return next((f"needs {what}, not {gpu.name}" for gpu, what in lacking if what), None)


def _lacking(gpu: Gpu, need: Need) -> str | None:
    """As Transformer Engine decides it. Below sm90 its fused attention is not deterministic."""
    sm = gpu.capability
    if need == "fp8" and sm < (8, 9):
        return "a GPU with FP8"
    if need == "blackwell" and not (10, 0) <= sm < (12, 0):
        return "a Blackwell GPU with MXFP8"
    if need == "thd-attention" and sm < (9, 0):
        return "Hopper or later for deterministic THD attention"
    if need == "cp-attention" and sm < (9, 0):
        flash = Version(package_version("flash-attn") or "0")
        if sm < (8, 0) or flash < Version("2.4.1"):
            return "Hopper or later (or Ampere with flash-attn) for context-parallel attention"
    return None


def hardware(device: Device) -> str:
    return gpus()[0].name if device == "cuda" else _processor()


@functools.cache
def _processor() -> str:
    """With its numbers, since a virtual machine may name only the brand."""
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    facts = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)
    }
    numbers = [facts[key] for key in ("cpu family", "model", "CPU part") if key in facts]
    return f"{facts.get('model name', os.uname().machine)} ({'/'.join(numbers)})"


def inventory(device: Device) -> list[str]:
    """All of the hardware that may change a bit."""
    driver = Path("/proc/driver/nvidia/version")
    cards = [gpu.name for gpu in gpus()] + ([driver.read_text()] if driver.exists() else [])
    return [_processor(), *(cards if device == "cuda" else [])]


def platform(device: Device, python: str | None = None) -> Platform:
    torch = (package_version("torch", python) or "").partition("+")[0]
    if device == "cpu":
        return Platform(device=device, family="cpu", torch=torch)
    return Platform(
        device=device,
        family=gpus()[0].family,
        torch=torch,
        transformer_engine=package_version("transformer-engine", python),
    )
