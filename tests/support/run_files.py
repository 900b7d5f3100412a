"""Files of runs for tests: made-up curves in each form, and what real Megatron wrote.

`runs/` holds one job (tiny-moe, 20 steps, on a CPU) as each release logged it.
"""

import json
import math
import random
from pathlib import Path

import pytest

REAL = Path(__file__).parent / "runs"
UPSTREAM = Path(__file__).parents[3] / "shared" / "megatron-goldens"
needs_upstream = pytest.mark.skipif(not UPSTREAM.is_dir(), reason="../shared is absent")


def losses(steps=100, noise=0.0, seed=0):
    """A falling loss. Every call sees the same batches, with its own rounding noise."""
    batches, rounding = random.Random(0), random.Random(seed + 1)
    return {
        step: (3 + 8 / (1 + step / 60) + batches.gauss(0, 0.05)) * rounding.gauss(1, noise)
        for step in range(1, steps + 1)
    }


def scaled(curve, factor, first=1, last=math.inf):
    return {step: v * factor if first <= step <= last else v for step, v in curve.items()}


def line(step, loss, *, batch=8, norm=1.5, rate=1e-4, skipped=0, nans=0):
    shown = "" if loss is None or math.isnan(loss) else f" lm loss: {loss:.6E} |"
    return (
        f" [2026-01-05 10:00:00.123456] iteration {step:8d}/    1000 |"
        f" consumed samples: {step * batch:12d} | elapsed time per iteration (ms): 23.4 |"
        f" learning rate: {rate:.6E} | global batch size: {batch:5d} |{shown} loss scale: 1.0 |"
        f" grad norm: {norm:.3f} | number of skipped iterations: {skipped:3d} |"
        f" number of nan iterations: {nans:3d} |\n"
    )


def log(curve, every=1, **fields):
    def mean(step):
        values = [curve[s] for s in range(step - every + 1, step + 1) if s in curve]
        return sum(values) / len(values)

    return "".join(line(step, mean(step), **fields) for step in curve if step % every == 0)


def dump(**arguments):
    rows = [f"  {name} {'.' * (48 - len(name))} {value}\n" for name, value in arguments.items()]
    return f"------ arguments ------\n{''.join(rows)}------ end of arguments ------\n"


def loaded(step):
    return f"  successfully loaded checkpoint from ckpt [ t 1/1, p 1/1 ] at iteration {step}\n"


def golden(curve):
    values = {str(s): v if isinstance(v, str) else round(v, 5) for s, v in curve.items()}
    entry = {"start_step": 1, "end_step": max(curve), "step_interval": 1, "values": values}
    return json.dumps({"lm loss": entry}, indent=4)


def table(curve, title="run - lm loss"):
    rows = [f'"{step}","{v!r}","{v!r}"\n' for step, v in curve.items()]
    return f'"Step","{title}","{title}__MIN"\n{"".join(rows)}'


def write(folder, content, name=None):
    path = folder / (name or f"run-{len(list(folder.iterdir()))}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def points(run, metric="lm loss"):
    curve = run.curves[metric]
    return dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))
