"""The jobs that a diff trains: those of scenarios, and mixes of the hunt's factors."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from lossgap.diffing.results import Skipped
from lossgap.hunt.factors import Factors, Level, load_factors
from lossgap.hunt.space import Case, Space
from lossgap.jobs.schema import Job, digest
from lossgap.jobs.variations import PARALLELISM, VARIATIONS, matching
from lossgap.launch.environment import SET_BY_RANKS
from lossgap.launch.options import TRANSLATED, Option
from lossgap.launch.runs import Run
from lossgap.launch.session import Session
from lossgap.scenarios.schema import Scenario
from lossgap.verdicts.tensors.demands import Demands

_LOGGED_METRICS = "lossgap.worker.logged:LOGGED_METRICS"
_MOST_RANKS = 4
# Bits tell at once, so the built-in jobs stop early. This one runs on, for what comes late.
_WHOLE = "microbatch-size"
_STEPS_ON_ONE_RANK, _STEPS_ON_SEVERAL = 4, 2
_SIZES = (
    *("tensor-model-parallel-size", "pipeline-model-parallel-size"),
    *("context-parallel-size", "micro-batch-size"),
)
# More would make fewer mixes, but Megatron would refuse more of them.
_LEVELS_IN_A_MIX = 15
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
        return Run(self.job, paths=self.paths, demands=demands, checks=checks, lines=True)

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
            yield prefix if _is_size(value) else f"{prefix}={value}"

    late = {"late steps"} if job.steps > _STEPS_ON_ONE_RANK else set()
    # To go without one kind of parallelism is a feature too.
    layout = matching(job.flags, " ".join(VARIATIONS[kind] for kind in PARALLELISM))
    return {*named("", msgspec.to_builtins(job)), *late, str(sorted(filter(job.flags.get, layout)))}


def _is_size(value: object) -> bool:
    return type(value) in (int, float) and bool(value)


def _has(job: Job, level: Level) -> bool:
    """Whether the job has the level's feature, at whatever size."""

    def holds(have: Any, wanted: Any) -> bool:
        if isinstance(wanted, dict):
            return all(holds((have or {}).get(key), value) for key, value in wanted.items())
        return bool(have == wanted or (_is_size(have) and _is_size(wanted)))

    alike = holds(msgspec.to_builtins(job), level.changes)
    return alike and level.replicas <= job.ranks and set(level.advice) <= set(job.advice)


class Mixer:
    """Makes jobs of levels that the machine and BASE both have."""

    def __init__(self, factors: Factors, session: Session, options: Sequence[Option]) -> None:
        self._known = TRANSLATED.union(*(option.names for option in options))
        self._device, self.factors = session.device, factors
        builtin = load_factors().levels.items()
        self._usual = {name: level for name, level in builtin if factors.levels.get(name) == level}
        self._unusable = [
            name
            for name, level in factors.levels.items()
            if level.device not in (None, session.device)
            or session.unmet_need(level.needs)
            # A built-in level's first flag is its feature, which can do without the others.
            or not self._known.issuperset([*level.flags][: 1 if name in self._usual else None])
        ]
        self.space = self._space(factors.job)
        # Low precision and dropout hide small changes.
        self._coarse = {
            name
            for name, level in factors.levels.items()
            if any(flag in ("bf16", "fp16") or flag.endswith("-dropout") for flag in level.flags)
        }

    def covering(self, jobs: Sequence[Job] = ()) -> list[Candidate]:
        """With the levels that none of the jobs has. BASE's runs serve every later change."""
        cases: list[Case] = []
        covered = set(self.levels_in(jobs))
        # A level that BASE cannot train must not spoil more mixes than its own.
        sound = set(covered) if jobs else None
        for level in sorted(self._shuffled(self.space.levels, "first"), key=self._is_coarse):
            if level not in covered:
                alike = (
                    n for n in self.space.levels if self._is_coarse(n) == self._is_coarse(level)
                )
                fresh = self._shuffled(set(alike) - covered, level)
                if level in (case := self.mixed([level, *fresh], level, sound, thrifty=True)):
                    cases.append(case)
                    covered |= case
        return [self.candidate(case) for case in cases]

    def singly(self, trained: Iterable[Candidate]) -> list[Candidate]:
        """Each level that no job has trained with, apart from those that may have spoilt it."""
        had = self.levels_of(trained)
        cases = (self.space.least_case(frozenset([n])) for n in self.space.levels if n not in had)
        return [self.candidate(case) for case in dict.fromkeys(cases) if case]

    def levels_in(self, jobs: Sequence[Job]) -> Case:
        """Of the built-in ones. A user's level may differ from a job in a size that matters."""
        return frozenset(n for n, level in self._usual.items() if any(_has(j, level) for j in jobs))

    def levels_of(self, candidates: Iterable[Candidate]) -> Case:
        return frozenset().union(*(each.case or self.levels_in([each.job]) for each in candidates))

    def mixed(
        self,
        wanted: Sequence[str],
        seed: str,
        fillers: Collection[str] | None = None,
        *,
        preferred: Collection[str] = (),
        more: int = 0,
        thrifty: bool = False,
    ) -> Case:
        """As many of the wanted levels as go together, in their order, and then some `fillers`.

        It may have `more` levels than usual. A `thrifty` mix has two ranks, unless its first level
        needs more.
        """
        levels = self.factors.levels
        # A restart doubles the cost.
        others = (n for n in self.space.levels if not (self._is_coarse(n) or levels[n].resume))
        others = (n for n in others if fillers is None or n in fillers)
        case: Case = frozenset()
        most = _MOST_RANKS
        filling = sorted(self._shuffled(others, seed), key=lambda name: name not in preferred)
        for level in (*wanted, *filling):
            full = len(case) >= _LEVELS_IN_A_MIX + more
            grown = None if full else self.space.adding(case, level)
            if grown and self._launches(grown) <= most:
                most = max(2, self._launches(grown)) if thrifty and not case else most
                case = grown
        return case

    def _launches(self, case: Case) -> int:
        restarts = any(self.factors.levels[name].resume for name in case)
        return self.space.ranks(case) * (1 + restarts)

    def _is_coarse(self, level: str) -> bool:
        return bool(self._coarse & {level, *self.factors.levels[level].having})

    def candidate(self, case: Case) -> Candidate:
        job = self.space.jobs(case)[0]
        if not any(name.startswith("lossgap.worker.logged:") for name in job.advice):
            job = replace(job, advice=(*job.advice, _LOGGED_METRICS))
        levels = self.space.ordered(case)
        name = "+".join(levels) if 0 < len(levels) < 4 else f"mix-{digest(levels)[:4]}"
        made_of = ", ".join(levels)
        return self.fitted(Candidate(name, job, self.factors.paths, case=case, made_of=made_of))

    def fitted(self, candidate: Candidate) -> Candidate:
        """Without the flags that an older BASE lacks. Both sides still train the same job."""
        job = candidate.job
        flags = {name: value for name, value in job.flags.items() if name in self._known}
        if not flags or flags == job.flags:
            return candidate
        lacking = ", ".join(f"--{name}" for name in job.flags if name not in flags)
        made_of = f"{candidate.made_of or candidate.name} without {lacking}"
        job = replace(job, flags=flags)
        return dataclasses.replace(candidate, job=job, reference=None, made_of=made_of)

    def added_to(self, job: Job, levels: Sequence[str]) -> Job | None:
        space = self._space(job)
        case = space.least_case(frozenset(levels))
        return None if case is None else space.job(case) if case else job

    def _space(self, job: Job) -> Space:
        space = Space(
            dataclasses.replace(self.factors, job=job),
            device=self._device,
            most_ranks=max(job.ranks, _MOST_RANKS),
            unusable=self._unusable,
        )
        # A mix that crashes on both targets, or does not repeat, would test nothing.
        space.excluded += self.factors.known
        return space

    @staticmethod
    def _shuffled(levels: Iterable[str], seed: str) -> list[str]:
        # Not `random`: one level more or less must not reorder the others.
        return sorted(levels, key=lambda name: digest([name, seed]))
