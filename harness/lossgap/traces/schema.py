"""The trace: metrics at full precision, tensor fingerprints and provenance."""

import math
import re
from typing import Any

from msgspec import Struct

LOSS = "lm loss"
GRAD_NORM = "grad norm"
LEARNING_RATE = "learning rate"
VALIDATION_LOSS = "lm loss validation"

# Tensor names are `KIND/name`. The kinds stand in the order in which a step produces them.
KINDS = ("batch", "routing", "activation", "grad", "optimizer", "param", "buffer")
# Megatron's own initial weights, which a job replaces. They come last, as no step depends on them.
INITIAL = "initial"
ALL_KINDS = (*KINDS, INITIAL)
SAVED, LOADED, USED, ZEROS = SNAPSHOTS = ("saved", "loaded", "used", "zeros")
# Raised whenever the hashes behind `Fingerprint.digest` or `.sketch` change.
FINGERPRINT_VERSION = 1
SKETCH_SIZE = 8
# Version 1 of the initial weights left these vectors of Mamba and gated delta net to Megatron.
WEIGHTS_VERSION = 2
SSM_VECTORS = re.compile(r"\b(A_log|dt_bias|conv1d[._]bias)\b")


class Record(Struct, kw_only=True, omit_defaults=True):
    pass


class Fingerprint(Record, kw_only=True):
    """One whole tensor, however it was sharded."""

    shape: list[int]
    digest: str
    norm: float
    sketch: list[float]
    nonfinite: int = 0
    # The elements themselves, for tensors of at most 16.
    values: list[float] | None = None
    # A short digest of each rank's share, to name the rank that differs.
    shares: dict[int, str] = {}
    # How many whole copies the ranks hold.
    copies: int = 1
    # Ranks whose copy should equal the main copy and does not.
    strays: list[int] = []


class Check(Record, kw_only=True):
    """How often the ranks checked one invariant in one step, and the first value that broke it."""

    count: int = 0
    # Why some or all of it could not be checked.
    unchecked: str = ""
    broken: str | None = None
    rank: int | None = None
    error: float = 0.0
    allowed: float = 0.0
    note: str = ""


class Step(Record, kw_only=True):
    step: int
    samples: int | None = None
    metrics: dict[str, float] = {}
    tensors: dict[str, Fingerprint] = {}
    # The rest serves the invariants, and is never compared with another run's.
    checks: dict[str, Check] = {}
    # State at other moments than the end of the step: `saved/...`, `loaded/...`, `used/...`.
    # Each of `zeros/...` is 1 where a gradient is 0.
    snapshots: dict[str, Fingerprint] = {}
    # The factor by which the recorded gradients are too large, under fp16.
    loss_scale: float = 1.0
    # Parameters that the job's flags cut off from every loss.
    idle: list[str] = []
    # How many elements of the gradients are 0, if Megatron counts them.
    zeros: int | None = None


class Failure(Record, kw_only=True):
    """Why a job ended early. `error` is an exception's type, `Died` or `Hung`."""

    rank: int
    error: str
    message: str
    details: str = ""

    def __str__(self) -> str:
        return f"rank {self.rank}: {self.error}: {self.message}"

    @property
    def gist(self) -> tuple[str, str]:
        """Without the paths, line numbers, sizes and addresses that change between commits."""
        first_line = self.message.partition("\n")[0]
        return self.error, re.sub(r"\S*/\S+|0x[0-9a-f]+|\d+", "", first_line)


class Platform(Record, kw_only=True):
    """What, besides Megatron and the job, decides the bits."""

    device: str
    family: str
    torch: str
    transformer_engine: str | None = None
    threads: int = 1


class Provenance(Record, kw_only=True):
    lossgap: str = ""
    target: str = ""
    target_id: str = ""
    platform: Platform | None = None
    hardware: str = ""
    python: str = ""
    backend: str = ""
    shared_device: bool = False
    argv: list[str] = []
    env: dict[str, str] = {}
    switches: dict[str, str] = {}
    perturbation: int = 0
    graph_replays: int = 0


class Noise(Record, kw_only=True):
    """How far harmless reruns stray: a scale per value and step, and a limit on their ratio."""

    runs: int
    threshold: float
    steps: list[int]
    scales: dict[str, list[float]]


class GoldenOf(Record, kw_only=True):
    # The job around which the noise was measured.
    reference_hash: str


class Trace(Record, kw_only=True):
    steps: list[Step]
    job: dict[str, Any] = {}
    job_hash: str = ""
    precision: str = "fp32"
    # The kinds of tensor that were looked at; a graphed job has no activations.
    kinds: list[str] = []
    fingerprint_version: int = 1
    weights_version: int = 1
    provenance: Provenance | None = None
    failure: Failure | None = None
    noise: Noise | None = None
    golden: GoldenOf | None = None

    def curve(self, metric: str = LOSS) -> dict[int, float]:
        return {step.step: step.metrics[metric] for step in self.steps if metric in step.metrics}

    def first_nonfinite(self) -> tuple[int, str] | None:
        for step in self.steps:
            broken = [name for name, value in step.metrics.items() if not math.isfinite(value)]
            broken += [name for name, tensor in step.tensors.items() if tensor.nonfinite]
            if broken:
                return step.step, broken[0]
        return None


def kind_of(name: str) -> str:
    return name.partition("/")[0]
