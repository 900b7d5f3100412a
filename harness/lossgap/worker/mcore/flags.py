"""From a job's flags to the command line of the target's own parser."""

import argparse
from typing import NoReturn

from lossgap.errors import BadInput, CannotRun, nearest
from lossgap.jobs.schema import Flags, Job

_EVERYWHERE: Flags = {
    # Tokens are bytes. Some releases add one to this size, and all then pad it to 256.
    "tokenizer-type": "NullTokenizer",
    "vocab-size": 255,
    "make-vocab-size-divisible-by": 16,
    "dataloader-type": "single",
    "num-workers": 0,
    "eval-iters": 0,
    "eval-interval": 10**9,
    "log-interval": 1,
    "deterministic-mode": True,
    # A NaN belongs in the trace, where the verdict can name its step and tensor.
    "no-check-for-nan-in-loss-and-grad": True,
    "rerun-mode": "disabled",
    "no-one-logger": True,
    # These two need Apex.
    "no-gradient-accumulation-fusion": True,
    "no-masked-softmax-fusion": True,
}
_PATTERN = "hybrid-layer-pattern"
_BY_DEVICE: dict[str, Flags] = {
    "cpu": {
        "transformer-impl": "local",
        "distributed-backend": "gloo",
        "no-persist-layer-norm": True,
        "no-rope-fusion": True,
    },
    "cuda": {"transformer-impl": "transformer_engine"},
}


def command_line(job: Job, device: str, parser: argparse.ArgumentParser) -> list[str]:
    """`true` passes a flag and `false` leaves it out. A flag that the target lacks is an error."""
    known = {
        option.lstrip("-").replace("_", "-"): option
        for action in parser._actions
        for option in action.option_strings
    }
    defaults = _EVERYWHERE | _BY_DEVICE[device]
    flags: Flags = {name: value for name, value in defaults.items() if name in known}
    flags |= {"train-iters": job.steps, "seed": job.seed, **_for_this_release(job.flags, known)}
    words = []
    for name, value in flags.items():
        if name not in known:
            raise BadInput(f"this Megatron has no flag '{name}'. {nearest(name, known)}")
        if value is True:
            words.append(known[name])
        elif isinstance(value, list):
            words += [known[name], *map(str, value)]
        elif value is not False and value is not None:
            text = str(value)
            words += [f"{known[name]}={text}"] if text.startswith("-") else [known[name], text]
    return words


def refuse(message: str) -> NoReturn:
    raise BadInput(f"Megatron refuses the job's flags: {message}")


def _for_this_release(flags: Flags, known: dict[str, str]) -> Flags:
    """Jobs use today's names for CUDA graphs and hybrids; earlier releases have others."""
    if _PATTERN not in known and (pattern := str(flags.get(_PATTERN) or "")):
        if {"|", "/"} & set(pattern):
            raise CannotRun("this Megatron's hybrid pattern has neither stages nor MTP")
        flags = {name: value for name, value in flags.items() if name != _PATTERN}
        flags |= {"hybrid-override-pattern": pattern, "num-layers": len(pattern)}
    if flags.get("position-embedding-type") == "yarn" and "yarn-beta-fast" not in known:
        raise CannotRun("this Megatron is older than its flags for YaRN")
    if "gdn-kernel-backend" not in known and flags.get("gdn-kernel-backend") == "torch":
        # Before 0.20, deterministic mode chooses this kernel.
        flags = {name: value for name, value in flags.items() if name != "gdn-kernel-backend"}
    if "cuda-graph-modules" in known:
        return flags
    flags = dict(flags)
    if "cuda-graph-impl" not in known and flags.pop("cuda-graph-impl", "none") != "none":
        raise CannotRun("this Megatron is older than --cuda-graph-impl")
    if "cuda-graph-modules" in flags:
        flags["cuda-graph-scope"] = flags.pop("cuda-graph-modules")
    if flags.get("cuda-graph-impl") == "full_iteration":
        flags |= {"cuda-graph-impl": "local", "cuda-graph-scope": "full_iteration"}
    return flags
