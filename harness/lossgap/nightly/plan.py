"""What a night trains: which jobs, for how long, on which data and seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lossgap.errors import BadInput, nearest
from lossgap.jobs.indexed import find_index, read_tokens
from lossgap.jobs.loading import base_job, load_job, vary
from lossgap.jobs.schema import Flags, Job

MODELS = ("dense", "moe")
_EVALUATIONS = 10
_BATCHES_PER_EVALUATION = 4
# For a CPU, where bf16 is slow and a thousand steps take too long.
_SMALL_STEPS = 150
_SMALL: Flags = {
    "hidden-size": 64,
    "ffn-hidden-size": 128,
    "seq-length": 64,
    "micro-batch-size": 8,
    "global-batch-size": 8,
    "bf16": None,
}
_TOKENS_CHECKED = 10**8


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    job: Job
    # Where the job's own advice is looked for.
    paths: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Plan:
    models: Sequence[Model]
    seeds: Sequence[int]
    margin: float
    fixes: Sequence[str] = ()

    def __post_init__(self) -> None:
        names = [model.name for model in self.models]
        if twice := {name for name in names if names.count(name) > 1}:
            raise BadInput(f"two jobs are named '{min(twice)}'")
        if not 0 < self.margin < math.inf:
            raise BadInput(f"the margin must be a positive number of nats, not {self.margin}")


def find_model(name: str, *, small: bool, steps: int | None, data: Job | None = None) -> Model:
    """A built-in model or a job file, with held-out evaluations. `data` is from `data_job`."""
    paths: tuple[str, ...] = ()
    if name in MODELS:
        job = base_job(f"nightly-{name}")
        if small:
            job = vary(job, steps=_SMALL_STEPS, flags=_SMALL)
    elif (path := Path(name)).exists() or path.suffix:
        job, name, paths = load_job(path), path.stem, (str(path.resolve().parent),)
    else:
        raise BadInput(f"'{name}' is neither a job file nor a model. {nearest(name, MODELS)}")
    if steps:
        job = vary(job, steps=steps)
    if data:
        job = vary(job, data={"text": data.data.text}, flags=data.flags)
    evaluation: Flags = {
        "eval-interval": max(1, job.steps // _EVALUATIONS),
        "eval-iters": _BATCHES_PER_EVALUATION,
    }
    job = vary(job, flags=evaluation | job.flags)
    interval = job.flags["eval-interval"]
    if not job.flags["eval-iters"] or not isinstance(interval, int) or 2 * interval > job.steps:
        raise BadInput(
            f"{name}: a night needs two evaluations; see steps, eval-iters and eval-interval"
        )
    return Model(name=name, job=job, paths=paths)


def data_job(path: Path, vocab_size: int | None) -> Job:
    """A job that holds only what reading `path` takes: a Megatron dataset, or a text."""
    index = find_index(path.expanduser())
    if index is None:
        if path.suffix == ".bin" or not path.expanduser().is_file():
            stem = path.with_suffix("") if path.suffix in (".bin", ".idx") else path
            raise BadInput(f"--data: {path} is no text file, and there is no {stem}.idx")
        if vocab_size:
            raise BadInput(f"--vocab-size is for Megatron datasets; {path} is read as bytes")
        return vary(Job(), data={"text": str(path)})
    tokens = read_tokens(index)
    seen = tokens[:_TOKENS_CHECKED] if vocab_size else tokens
    lowest, highest = int(seen.min()), int(seen.max())
    if lowest < 0 or (vocab_size and highest >= vocab_size):
        vocabulary = f"a vocabulary of {vocab_size}" if vocab_size else "any vocabulary"
        raise BadInput(f"{index}: token ids from {lowest} to {highest} do not fit {vocabulary}")
    # Some releases add a token of their own. One short of a round number, all pad to the same size.
    size = ((vocab_size or highest + 1) // 128 + 1) * 128 - 1
    return vary(Job(), data={"text": str(index)}, flags={"vocab-size": size})
