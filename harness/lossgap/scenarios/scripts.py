"""A script that runs a scenario with only torch and Megatron."""

import ast
import math
import pprint
import random
import sys
import textwrap
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from lossgap.errors import CannotRun
from lossgap.families.planning import LIMIT
from lossgap.files import cache_folder, write_atomically
from lossgap.jobs.changes import flag_changes
from lossgap.jobs.schema import Job
from lossgap.launch.environment import numerical_env
from lossgap.launch.machine import gpu_needs
from lossgap.launch.runs import Run, train
from lossgap.launch.session import Session
from lossgap.properties.excerpts import closure, in_one_module, read_module, texts_of
from lossgap.scenarios.schema import Scenario
from lossgap.traces.schema import GRAD_NORM, LOSS

_BODY = "lossgap.worker.standalone"
_FOR_THE_ENDING = (f"{_BODY}:ON_A_CPU", "lossgap.patching:applying", "lossgap:Around")
_LOGGED = "lossgap.worker.logged:"
# What a script can express. To pass over any other key would be to run another job.
_JOB_KEYS = {
    *("ranks", "steps", "seed", "flags", "data", "env", "advice", "resume"),
    *("arguments", "loss", "groups", "engine", "tensors_every", "timeout"),
}
_DATA_KEYS = {"text", "layout", "filler", "prompt", "masks", "pad_to", "tail"}
# Random tokens need no file. `_numbers_from_transformers` draws the same ones.
_TOKENS = 2**16
_REPLACED = {
    "lossgap.worker.inputs.samples": "import random\ndef _text(_): "
    f"return torch.tensor(random.Random(0).choices(range(128), k={_TOKENS}))"
}
# For the script's ending, and for the annotations of its body.
_IMPORTS = "import os\nimport sys\nfrom typing import Any, Callable, Iterator"
_SUPPORT = (
    "# The rest is scaffolding: weights and samples for any layout, default flags, patching,\n"
    "# and what a CPU needs, where Megatron's CUDA calls are redirected and its plain layers run."
)


def script_for(
    scenario: Scenario, session: Callable[[], Session], *, cpu: bool = True, note: str = ""
) -> str:
    """`session` is called only for transformers' numbers. Without `cpu` it needs a GPU."""
    if scenario.demands.must_differ or scenario.demands.metrics:
        raise CannotRun("a script shows only that two runs agree, not 'must_differ' or 'metrics'")
    cpu = cpu and not gpu_needs(scenario.needs)
    fix = scenario.fix.on if scenario.fix and scenario.fix.proposed else ()
    names = [f"{each.advice.__module__}:{each.advice.__qualname__}" for each in fix]
    patches = ", ".join(f"Around({each.anchor!r}, {each.advice.__name__})" for each in fix)
    if scenario.job:
        about, settings, call, roots = _training(scenario, scenario.job, session)
    else:
        about, settings, call, roots = _probing(scenario)
    jobs = [job for job in (scenario.job, scenario.reference) if job]
    unused = _unused_branches(jobs, cpu=cpu)
    folders = [Path(__file__).parents[2], scenario.path.parent, *map(Path, sys.path)]

    def read(module: str) -> str:
        source = read_module(module, folders)
        return (
            _pruned(source, unused) if module == _BODY else f"{source}\n{_REPLACED.get(module, '')}"
        )

    found = in_one_module(closure([*names, *roots, *_FOR_THE_ENDING], read))
    first = {name.partition(":")[0] for name in names}
    imports, _ = texts_of([*(node for _, node in found), *ast.parse(_IMPORTS).body])
    _, fixing = texts_of(node for module, node in found if module in first)
    _, support = texts_of(node for module, node in found if module not in {*first, _BODY})
    body = _as_written(read(_BODY), [node for module, node in found if module == _BODY])
    usage = "python SCRIPT" + " [--fix]" * bool(fix) + " [--verbose]" * bool(scenario.job)
    where = "on the GPUs that it finds" + ", and on the CPU if there is none" * cpu
    heading = [
        f"{scenario.name}: {scenario.summary}",
        f"Usage: {usage}. It needs only torch and megatron-core 0.21 or later, and runs {where}. "
        "It exits with 0 if all is well.",
        about,
        *(f"It cannot run on {device}: {why}." for device, why in scenario.skip_on.items()),
        note,
    ]
    env = "".join(f"    {k!r}: {v!r},\n" for k, v in numerical_env("cuda", {}).items())
    ending = f"os.environ.update({{\n{env}}})\nFIX = [{patches}]\n{call}"
    if not cpu:
        ending = f'if ON_A_CPU:\n    print("this needs a GPU")\n    sys.exit(2)\n{ending}'
    parts = [
        "\n#\n".join(_comment(text) for text in heading if text),
        "\n".join(["from __future__ import annotations", *imports]),
        settings,
        *["# What --fix does."][: len(fixing)],
        *fixing,
        *body,
        _SUPPORT,
        *support,
        f'if __name__ == "__main__":\n{textwrap.indent(ending, "    ")}',
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _training(
    scenario: Scenario, job: Job, session: Callable[[], Session]
) -> tuple[str, str, str, list[str]]:
    reference = scenario.reference or job
    gradients = not (job.sharded or reference.sharded)
    compared = "losses and gradients" if gradients else "losses and gradient norms"
    floor = 0 if scenario.exact else LIMIT if job.precision == "fp32" else 1e-2
    if reference.engine == "transformers":
        about = (
            "It compares the job with numbers that Hugging Face's transformers computed in float64 "
            "from the same weights and tokens. Of a gradient only the norm is kept, as |grad/NAME|."
        )
        numbers = _numbers_from_transformers(session(), reference, gradients)
        expected = pprint.pformat(numbers, width=100, sort_dicts=False)
    else:
        about = f"It trains a job and its reference from the same weights, and compares {compared}."
        if reference == job:
            about += (
                " The job is its own reference, so only crashes, races and unequal copies show."
            )
        expected = _job_text(reference, job, gradients)
    flags = {name: value for name, value in job.flags.items() if value is not None}
    settings = (
        f"# Megatron's own flags.\nFLAGS = {_lines(flags)}\n"
        f"JOB = {_job_text(job, job, gradients)}\nREFERENCE = {expected}"
    )
    advice = {name: None for each in (job, reference) for name in _own_advice(each)}
    call = "".join(
        f"{side}.advice = [{', '.join(_own_advice(each, spread=True))}]\n"
        for side, each in (("JOB", job), ("REFERENCE", reference))
        if _own_advice(each) and each.engine == "megatron"
    )
    if advice:
        call = f"listed = lambda one: one if isinstance(one, (list, tuple)) else [one]\n{call}"
    call += f"sys.exit(main(JOB, REFERENCE, floor={floor}, fix=FIX))"
    return about, settings, call, [f"{_BODY}:main", *advice]


def _probing(scenario: Scenario) -> tuple[str, str, str, list[str]]:
    assert scenario.fix
    probe = scenario.fix.probe
    assert probe
    call = (
        "import_megatron()\n"
        'with applying(FIX if "--fix" in sys.argv else []):\n'
        f"    sys.exit(not {probe.__name__}())"
    )
    roots = [f"{probe.__module__}:{probe.__qualname__}", f"{_BODY}:import_megatron"]
    return "It calls Megatron's functions, and trains nothing.", "", call, roots


def _own_advice(job: Job, *, spread: bool = False) -> list[str]:
    names = [name for name in job.advice if not name.startswith(_LOGGED)]
    return [f"*listed({name.partition(':')[2]})" for name in names] if spread else names


def _job_text(job: Job, base: Job, gradients: bool) -> str:
    if unknown := msgspec.to_builtins(job).keys() - _JOB_KEYS:
        raise CannotRun(f"a script cannot express the job's key '{min(unknown)}'")
    if unknown := msgspec.to_builtins(job.data).keys() - _DATA_KEYS:
        raise CannotRun(f"a script makes its own samples, without the data key '{min(unknown)}'")
    if "tokenizer-type" in job.flags:
        raise CannotRun("a script makes its own tokens, and so takes no 'tokenizer-type'")
    changes = flag_changes(base, job)
    dropped = sorted(name for name in changes if job.flags.get(name) is None)
    changed = {name: value for name, value in changes.items() if name not in dropped}
    flags = f"{{k: v for k, v in FLAGS.items() if k not in {dropped}}}" if dropped else "FLAGS"
    data = {key: value for key, value in asdict(job.data).items() if key in _DATA_KEYS}
    fields = {
        "ranks": job.ranks,
        "flags": f"{flags} | {changed}" if changed else flags,
        "steps": job.steps,
        "seed": job.seed,
        "resume": job.resume and _namespace(asdict(job.resume)),
        "data": _namespace(data | {"text": None}),
        "env": job.needed_env,
        "advice": [],
        "arguments": job.arguments,
        "loss": repr(job.loss),
        "groups": repr(job.groups),
        "builder": repr(job.builder),
        "gradients": gradients,
        "logged": _logs(job),
        "sharded": job.sharded,
        # In seconds, with the import.
        "timeout": math.ceil(job.timeout) + 120,
    }
    return "SimpleNamespace(\n" + "".join(f"    {k}={v},\n" for k, v in fields.items()) + ")"


def _logs(job: Job) -> bool:
    return any(name.startswith(_LOGGED) for name in job.advice)


def _namespace(fields: dict[str, Any]) -> str:
    return f"SimpleNamespace({', '.join(f'{key}={value!r}' for key, value in fields.items())})"


def _lines(mapping: dict[str, Any]) -> str:
    return "{\n" + "".join(f"    {key!r}: {value!r},\n" for key, value in mapping.items()) + "}"


def _comment(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 100, initial_indent="# ", subsequent_indent="# ")


def _numbers_from_transformers(
    session: Session, job: Job, gradients: bool
) -> dict[tuple[int, str], float]:
    text = cache_folder("scripts") / "tokens.txt"
    write_atomically(text, bytes(random.Random(0).choices(range(128), k=_TOKENS)))
    trace = train(
        session, Run(replace(job, data=replace(job.data, text=str(text)))), "transformers"
    )
    if trace.failure:
        raise CannotRun(f"transformers crashed: {trace.failure}")
    first = trace.steps[0]
    numbers = {(s.step, name): s.metrics[name] for s in trace.steps for name in (LOSS, GRAD_NORM)}
    # Norm layers are named otherwise with Transformer Engine, and a tiny gradient is all rounding.
    return numbers | {
        (first.step, f"|{name}|"): tensor.norm
        for name, tensor in first.tensors.items()
        if gradients and name.startswith("grad/") and "norm" not in name
        if tensor.norm > LIMIT * first.metrics[GRAD_NORM]
    }


def _unused_branches(jobs: list[Job], *, cpu: bool) -> set[str]:
    """The conditions in the script's body that are false in every run of these jobs."""
    plain = any(job.flags.get("transformer-impl") == "local" for job in jobs)
    fused = any(not job.flags.get("no-gradient-accumulation-fusion", True) for job in jobs)
    used = {
        "not ON_A_CPU and (not job.flags.get('no-gradient-accumulation-fusion', True))": fused,
        "ON_A_CPU": cpu,
        "ON_A_CPU and (not job.env)": cpu,
        "ON_A_CPU or job.flags.get('transformer-impl') == 'local'": cpu or plain,
        "isinstance(reference, dict)": any(job.engine == "transformers" for job in jobs),
        "job.data.layout == 'packed'": any(job.data.layout == "packed" for job in jobs),
        "job.data.masks == 'megatron'": any(job.data.masks == "megatron" for job in jobs),
        "job.flags.get('eval-iters')": any(job.flags.get("eval-iters") for job in jobs),
        "job.arguments": any(job.arguments for job in jobs),
        "job.groups == 'own'": any(job.groups == "own" for job in jobs),
        "job.loss == 'logits'": any(job.loss == "logits" for job in jobs),
        "job.logged": any(map(_logs, jobs)),
        "job.resume": any(job.resume for job in jobs),
        "job.sharded": any(job.sharded for job in jobs),
    }
    return {condition for condition, is_used in used.items() if not is_used}


def _pruned(source: str, conditions: Collection[str]) -> str:
    dropped = {
        line
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.If) and ast.unparse(node.test) in conditions
        for line in range(node.lineno, (node.end_lineno or 0) + 1)
    }
    lines = enumerate(source.splitlines(), 1)
    return "\n".join(
        line.partition("  # type:")[0] for number, line in lines if number not in dropped
    )


def _as_written(source: str, nodes: list[ast.stmt]) -> list[str]:
    """These definitions with their comments, in the order of their file."""
    spans = sorted(
        (min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))), node.end_lineno)
        for node in nodes
        if not isinstance(node, ast.Import | ast.ImportFrom)
    )
    return ["\n".join(source.splitlines()[start - 1 : end]) for start, end in spans]
