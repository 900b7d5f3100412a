"""The jobs that a diff trains, and its choice among those of scenarios."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from lossgap.diffing.results import Skipped
from lossgap.hunt.space import Case
from lossgap.jobs.schema import Job
from lossgap.jobs.variations import PARALLELISM, VARIATIONS, matching
from lossgap.launch.environment import SET_BY_RANKS
from lossgap.launch.runs import Run
from lossgap.launch.session import Session
from lossgap.scenarios.schema import Scenario
from lossgap.verdicts.tensors.demands import Demands

# Bits tell at once, so the built-in jobs stop early. This one runs on, for what comes late.
_WHOLE = "microbatch-size"
_STEPS_ON_ONE_RANK, _STEPS_ON_SEVERAL = 4, 2
_SIZES = (
    *("tensor-model-parallel-size", "pipeline-model-parallel-size"),
    *("context-parallel-size", "micro-batch-size"),
)
# In launches: another import of Megatron, or compiling Mamba's kernels.
_SLOW_START = 8


@dataclass(frozen=True)
class Candidate:
    name: str
    job: Job
    paths: tuple[str, ...] = ()
    # The job that this one has to agree with, and whether in every bit.
    reference: Job | None = None
    exact: bool = False
    # Of a job that is in no file: the levels that it mixes, and how it was made.
    case: Case = frozenset()
    made_of: str = ""

    @property
    def run(self) -> Run:
        # That HEAD does not repeat its own bits is nothing new where BASE does not either.
        demands = Demands(invariants={"replay": False})
        # Equal bits vouch for the other invariants, but not for samples that no step trains on.
        checks = self.job.data.dataset != "lossgap"
        return Run(
            self.job, paths=self.paths, demands=demands, checks=checks, lines=True, initial=True
        )

    @property
    def cost(self) -> tuple[int, int]:
        launches = self.job.ranks * (2 if self.job.resume else 1)
        own_parent = self.job.needed_env.keys() - {*SET_BY_RANKS}
        if own_parent or "M" in str(self.job.flags.get("hybrid-layer-pattern")):
            launches += _SLOW_START
        return launches, len(self.job.flags)


def of_scenarios(
    scenarios: Iterable[Scenario], session: Session, *, builtin: bool
) -> tuple[list[Candidate], list[Skipped]]:
    """Each job and each reference, once."""
    jobs, references, skipped = [], [], []
    for scenario in scenarios:
        name, paths = scenario.name, (str(scenario.path.parent),)
        job, reference = scenario.job, scenario.reference
        if job is None or job.engine != "megatron":
            skipped.append(Skipped(name=name, reason="has no job of Megatron's"))
        elif reason := session.unmet_need(scenario.needs):
            skipped.append(Skipped(name=name, reason=reason))
        else:
            if reference and reference.engine != "megatron":
                reference = None
            if builtin and not job.graphed and name != _WHOLE:
                job, reference = _shortened(job, job), reference and _shortened(reference, job)
            # The built-in references have no flag that some job lacks.
            if reference and not builtin:
                references.append(Candidate(f"{name}:reference", reference, paths))
            agreeing = None if scenario.demands.must_differ else reference
            jobs.append(Candidate(name, job, paths, agreeing, scenario.exact))
    taken = {candidate.job.hash() for candidate in jobs}
    for candidate in references:
        if candidate.job.hash() not in taken:
            taken.add(candidate.job.hash())
            jobs.append(candidate)
    return jobs, skipped


def _shortened(job: Job, like: Job) -> Job:
    """To few steps, and to two microbatches where `like` has no pipeline that needs more."""
    steps = min(job.steps, _STEPS_ON_SEVERAL if like.ranks > 1 else _STEPS_ON_ONE_RANK)
    resume = job.resume and replace(job.resume, at=min(job.resume.at, steps - 1))
    flags, batch = dict(job.flags), like.flags.get("global-batch-size")
    tensor, pipeline, context, rows = (int(str(like.flags.get(flag) or 1)) for flag in _SIZES)
    if isinstance(batch, int) and like.ranks > 1 and pipeline == 1 and not like.resume:
        flags["global-batch-size"] = min(batch, 2 * rows * like.ranks // (tensor * context))
    return replace(job, steps=steps, resume=resume, flags=flags)


def with_every_feature(
    candidates: Sequence[Candidate], beside: Iterable[Job] = ()
) -> list[Candidate]:
    """Few of the jobs, in which or `beside` which each flag and setting of any of them occurs."""
    had = set[str]().union(*map(_features, beside))
    features = {each.name: _features(each.job) - had for each in candidates}
    lacking, chosen = set[str]().union(*features.values()), set[str]()
    while lacking:
        best = max(candidates, key=lambda each: len(features[each.name] & lacking) / each.cost[0])
        lacking -= features[best.name]
        chosen.add(best.name)
    for each in sorted(candidates, key=lambda each: each.cost, reverse=True):
        others = (features[name] for name in chosen - {each.name})
        if features[each.name] <= set[str]().union(*others):
            chosen.discard(each.name)
    return [each for each in candidates if each.name in chosen]


def _features(job: Job) -> set[str]:
    def named(prefix: str, value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from named(f"{prefix}.{key}", inner)
        elif isinstance(value, list | tuple):
            for inner in value:
                yield from named(prefix, inner)
        elif value:
            yield prefix if is_size(value) else f"{prefix}={value}"

    late = {"late steps"} if job.steps > _STEPS_ON_ONE_RANK else set()
    # To go without one kind of parallelism is a feature too.
    layout = matching(job.flags, " ".join(VARIATIONS[kind] for kind in PARALLELISM))
    return {*named("", msgspec.to_builtins(job)), *late, str(sorted(filter(job.flags.get, layout)))}


def is_size(value: object) -> bool:
    return type(value) in (int, float) and bool(value)
