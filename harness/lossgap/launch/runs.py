"""From a job to its trace."""

import dataclasses
import platform
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from lossgap.jobs.schema import Job
from lossgap.jobs.variations import matching
from lossgap.launch import protocol
from lossgap.launch.environment import numerical_env
from lossgap.launch.interpreters import interpreter
from lossgap.launch.protocol import Position, Task, TrainRequest
from lossgap.launch.reference import fixed_band, reference_task, session_for
from lossgap.launch.session import Session
from lossgap.launch.supervising import TaskResult
from lossgap.traces.schema import (
    FINGERPRINT_VERSION,
    WEIGHTS_VERSION,
    Failure,
    Noise,
    Provenance,
    Trace,
)
from lossgap.verdicts.tensors.demands import Demands
from lossgap.verdicts.tensors.noise import CALIBRATION_RUNS, measure_noise
from lossgap.version import VERSION

_FOLDER_FLAGS = {"save", "load", "pretrained-checkpoint", "tensorboard-dir"}
# These capture a whole step, or name a backend of their own.
_NEVER_STAGED = "*cuda-graph*=*full_iteration* *optimizer-cuda-graph* distributed-backend"


@dataclass(frozen=True)
class Run:
    """A job, and everything else that decides its trace on a given target and device."""

    job: Job
    switches: dict[str, Position] = field(default_factory=dict)
    perturbation: int = 0
    weights_version: int = WEIGHTS_VERSION
    repeat: int = 0
    paths: tuple[str, ...] = ()
    # For whoever judges the run; they do not change its trace.
    demands: Demands = field(default_factory=Demands)
    # These change no bit of the trace. `execute_run` returns what the last two record.
    checks: bool = True
    lines: bool = False
    submodules_at: int = 0
    # Adds Megatron's own initial weights to the trace. Only one layout and device repeats them.
    initial: bool = False
    # For screening: the ranks of earlier jobs, and on a shared GPU collectives through the host.
    # Only a sum over three or more ranks should change, but confirm a failure without it.
    quick: bool = False
    # New processes even for a quick run.
    fresh: bool = False

    @property
    def reuses_ranks(self) -> bool:
        return self.quick and not self.fresh


def train(session: Session, run: Run, label: str = "job") -> Trace:
    """The run's trace. A crash of Megatron's is part of it; any other failure is raised."""
    return _trace(session_for(session, run.job), run, execute_run(session, run, label))


def execute_run(session: Session, run: Run, label: str) -> TaskResult:
    task = training_task(run, shared_gpu=session.shares_gpus(run.job.ranks))
    result = session_for(session, run.job).execute(task, label, run.job.steps)
    result.raise_own_error()
    return result


def training_task(run: Run, *, shared_gpu: bool = False) -> Task:
    """For a job that resumes, the half that saves and then the half that loads."""
    if run.job.engine == "transformers":
        return replace(reference_task(run.job), reuse_ranks=run.reuses_ranks)
    job, resume = replace(run.job, resume=None), run.job.resume
    request = TrainRequest(
        job=job,
        perturbation=run.perturbation,
        weights_version=run.weights_version,
        submodules_at=run.submodules_at,
        checks=run.checks,
        initial=run.initial,
        staged=run.quick and shared_gpu and not matching(job.flags, _NEVER_STAGED),
    )
    if resume is None:
        return _task(run, request)
    saving = replace(
        job, flags=job.flags | {"save-interval": resume.at, "exit-interval": resume.at}
    )
    flags = job.flags | resume.flags | {"exit-on-missing-checkpoint": True}
    loading = replace(job, flags=flags, ranks=resume.ranks or job.ranks)
    then = _task(run, replace(request, job=loading, checkpoint="load"))
    return replace(_task(run, replace(request, job=saving, checkpoint="save")), then=then)


def _task(run: Run, request: TrainRequest) -> Task:
    job = request.job
    return Task(
        call=protocol.TRAIN,
        # The hash covers the text, which torch and numpy may read without Python's knowledge.
        arguments={"request": msgspec.to_builtins(replace(request, job_hash=job.hash()))},
        ranks=job.ranks,
        switches=run.switches,
        env=job.needed_env | ({protocol.LINES_VARIABLE: "1"} if run.lines else {}),
        timeout=job.timeout,
        # Without advice or switches no module of the user's is loaded, and runs can be shared.
        paths=run.paths if job.advice or run.switches else (),
        repeat=run.repeat,
        # The store neither keeps a job's own folders, nor sees what is added to them.
        reusable=not job.flags.keys() & _FOLDER_FLAGS,
        reuse_ranks=run.reuses_ranks and "distributed-backend" not in job.flags,
    )


def _trace(session: Session, run: Run, result: TaskResult) -> Trace:
    job, steps = run.job, result.steps
    facts: list[dict[str, Any]] = [report.value or {} for report in result.reports]
    failure = result.failure
    if failure is None and (not steps or steps[-1].step < job.steps):
        reached = steps[-1].step if steps else 0
        message = f"Megatron stopped after step {reached} of {job.steps}"
        failure = Failure(rank=0, error="StoppedEarly", message=message)
    provenance = Provenance(
        lossgap=VERSION,
        target=session.target.label,
        target_id=session.target.identity,
        platform=session.platform(),
        hardware=session.hardware(),
        python=interpreter(session.python).version if session.python else platform.python_version(),
        backend="nccl" if session.device == "cuda" else "gloo",
        shared_device=result.shared_device,
        argv=facts[0].get("argv", []),
        env=numerical_env(session.device, job.needed_env),
        switches=dict(run.switches),
        perturbation=run.perturbation,
        graph_replays=min(rank.get("graph_replays", 0) for rank in facts),
    )
    return Trace(
        steps=steps,
        job=msgspec.to_builtins(job),
        job_hash=job.hash(),
        precision=job.precision,
        kinds=facts[0].get("kinds", []),
        fingerprint_version=FINGERPRINT_VERSION,
        weights_version=run.weights_version,
        provenance=provenance,
        failure=failure,
        noise=fixed_band(steps) if job.engine == "transformers" else None,
    )


def calibrate(session: Session, run: Run, label: str = "noise") -> Noise:
    """The noise around `run`. Calibrate on a reference: a suspect would widen its own band."""

    if run.job.engine == "transformers":
        return fixed_band(train(session, run, label).steps)

    def perturbed(number: int) -> Trace:
        rerun = dataclasses.replace(run, perturbation=number)
        return train(session, rerun, f"{label} {number}/{CALIBRATION_RUNS}")

    reference, *reruns = session.each(perturbed, range(CALIBRATION_RUNS + 1))
    return measure_noise(reference, reruns)
