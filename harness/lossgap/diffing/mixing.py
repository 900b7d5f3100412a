"""Jobs for a diff that are mixed from the hunt's factors."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from lossgap.diffing.candidates import Candidate, is_size
from lossgap.hunt.factors import Factors, Level, load_factors
from lossgap.hunt.space import Case, Space
from lossgap.jobs.schema import Job, digest
from lossgap.launch.options import TRANSLATED, Option
from lossgap.launch.session import Session

_LOGGED_METRICS = "lossgap.worker.logged:LOGGED_METRICS"
_MOST_RANKS = 4
# More would make fewer mixes, but Megatron would refuse more of them.
_LEVELS_IN_A_MIX = 15


def _has(job: Job, level: Level) -> bool:
    """Whether the job has the level's feature, at whatever size."""

    def holds(have: Any, wanted: Any) -> bool:
        if isinstance(wanted, dict):
            return all(holds((have or {}).get(key), value) for key, value in wanted.items())
        return bool(have == wanted or (is_size(have) and is_size(wanted)))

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
