"""The jobs that a diff trains: those of scenarios, and mixes of the hunt's factors."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from lossgap.diffing.results import Skipped
from lossgap.hunt.factors import Factors
from lossgap.hunt.space import Case, Space
from lossgap.jobs.schema import Data, Job, digest
from lossgap.launch.options import Option
from lossgap.launch.runs import Run
from lossgap.launch.session import Session
from lossgap.scenarios.schema import Scenario
from lossgap.verdicts.tensors.demands import Demands

_LOGGED_METRICS = "lossgap.worker.logged:LOGGED_METRICS"
_MOST_RANKS = 4
# Bits tell at once, so the built-in jobs stop early. One runs on, for what comes late.
_FEW_STEPS = 3
_WHOLE = "microbatch-size"
# More would make fewer mixes, but Megatron would refuse more of them.
_LEVELS_IN_A_MIX = 15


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
        return Run(self.job, paths=self.paths, demands=demands, checks=False, lines=True)

    @property
    def cost(self) -> tuple[int, int]:
        launches = self.job.ranks * (2 if self.job.resume else 1)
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
                steps = min(job.steps, _FEW_STEPS + (job.ranks == 1))
                job, reference = _shortened(job, steps), reference and _shortened(reference, steps)
            # Of the built-in references, the plainest jobs execute what no other does.
            if reference and (not builtin or _is_plain(reference)):
                references.append(Candidate(f"{name}:reference", reference, paths))
            agreeing = None if scenario.demands.must_differ else reference
            jobs.append(Candidate(name, job, paths, agreeing, scenario.exact))
    taken = {candidate.job.hash() for candidate in jobs}
    for candidate in references:
        if candidate.job.hash() not in taken:
            taken.add(candidate.job.hash())
            jobs.append(candidate)
    return jobs, skipped


def _is_plain(job: Job) -> bool:
    return job.ranks == 1 and not (job.resume or job.advice) and job.data == Data()


def _shortened(job: Job, steps: int) -> Job:
    resume = job.resume and replace(job.resume, at=min(job.resume.at, steps - 1))
    return replace(job, steps=steps, resume=resume)


class Mixer:
    """Makes jobs of levels that the machine and BASE both have."""

    def __init__(self, factors: Factors, session: Session, options: Sequence[Option]) -> None:
        known = {name for option in options for name in option.names}
        self._device, self.factors = session.device, factors
        self._unusable = [
            name
            for name, level in factors.levels.items()
            if level.device not in (None, session.device)
            or session.unmet_need(level.needs)
            or not known.issuperset(level.flags)
        ]
        self.space = self._space(factors.job)
        # Low precision and dropout hide small changes.
        self._coarse = {
            name
            for name, level in factors.levels.items()
            if any(flag in ("bf16", "fp16") or flag.endswith("-dropout") for flag in level.flags)
        }

    def covering(self) -> list[Candidate]:
        """Each level is in some mix. They do not depend on the change, so BASE's runs are kept."""
        cases: list[Case] = []
        covered: set[str] = set()
        for level in sorted(self._shuffled(self.space.levels, "first"), key=self._is_coarse):
            if level not in covered:
                alike = (
                    n for n in self.space.levels if self._is_coarse(n) == self._is_coarse(level)
                )
                fresh = self._shuffled(set(alike) - covered, level)
                if level in (case := self.mixed([level, *fresh], level)):
                    cases.append(case)
                    covered |= case
        return [self.candidate(case) for case in cases]

    def mixed(self, wanted: Iterable[str], seed: str) -> Case:
        """As many of the wanted levels as go together, in their order, and then some others."""
        levels = self.factors.levels
        # A restart doubles the cost.
        others = (n for n in self.space.levels if not (self._is_coarse(n) or levels[n].resume))
        case: Case = frozenset()
        for level in (*wanted, *self._shuffled(others, seed)):
            if len(case) < _LEVELS_IN_A_MIX:
                grown = self.space.adding(case, level)
                case = grown if grown and self._launches(grown) <= _MOST_RANKS else case
        return case

    def _launches(self, case: Case) -> int:
        restarts = any(self.factors.levels[name].resume for name in case)
        return self.space.ranks(case) * (1 + restarts)

    def _is_coarse(self, level: str) -> bool:
        return bool(self._coarse & {level, *self.factors.levels[level].having})

    def candidate(self, case: Case) -> Candidate:
        job = self.space.jobs(case)[0]
        others = (name for name in job.advice if not name.startswith("lossgap.worker.logged:"))
        job = replace(job, advice=(*others, _LOGGED_METRICS))
        levels = self.space.ordered(case)
        name = "+".join(levels) if 0 < len(levels) < 4 else f"mix-{digest(levels)[:4]}"
        return Candidate(name, job, self.factors.paths, case=case, made_of=", ".join(levels))

    def halves(self, case: Case) -> Iterator[Candidate]:
        """Of a mix that BASE cannot train: most of its levels are not at fault."""
        levels = self._shuffled(case, "halves")
        for half in (levels[::2], levels[1::2]):
            if (part := self.space.supplied_from(case, half)) and part != case:
                yield self.candidate(part)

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
