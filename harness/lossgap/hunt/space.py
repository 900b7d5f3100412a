"""The cases that can be formed from the factors, and the two jobs of each."""

import functools
import math
from collections.abc import Container, Iterable, Iterator
from itertools import combinations, product

from msgspec.structs import replace

from lossgap.hunt.factors import Condition, Factors, Known
from lossgap.jobs.changes import flag_changes
from lossgap.jobs.loading import vary
from lossgap.jobs.schema import Job
from lossgap.jobs.variations import DATA_LAYOUT, kinds_of

# The names of some levels, at most one from each factor.
Case = frozenset[str]

_SIZES = {
    "tp": "tensor-model-parallel-size",
    "pp": "pipeline-model-parallel-size",
    "cp": "context-parallel-size",
    "ep": "expert-model-parallel-size",
    "etp": "expert-tensor-parallel-size",
}
_LOW_PRECISION = ("bf16", "fp16", "fp8-format")


class Space:
    def __init__(
        self, factors: Factors, *, device: str, most_ranks: int, unusable: Iterable[str] = ()
    ) -> None:
        self.factors, self._device, self._most_ranks = factors, device, most_ranks
        self._named = functools.cache(lambda name: frozenset(factors.named(name)))
        self.varied = functools.lru_cache(4096)(self._varied)
        self._varying = functools.cache(self._levels_of_kinds)
        left_out = set(unusable)
        self.levels = [name for name in factors.levels if name not in left_out]
        # Combinations that were seen to fail. Any case that holds one would only fail again.
        self.avoided: list[Case] = []
        self.excluded: list[Condition] = [*factors.excluded]
        rounding = {
            name
            for name, level in factors.levels.items()
            if any(map(level.flags.get, _LOW_PRECISION))
        }
        self._coarse = rounding | {
            name for name, level in factors.levels.items() if rounding & set(level.having)
        }

    def ordered(self, case: Iterable[str]) -> list[str]:
        return [name for name in self.factors.levels if name in case]

    def siblings(self, level: str) -> list[str]:
        """The usable levels of this one's factor, the plainest first."""
        named = self._named(self.factors.factor_of[level])
        return [name for name in self.levels if name in named]

    def adding(self, case: Case, level: str, preferred: Case = frozenset()) -> Case | None:
        """`case` with the level and all that it needs, or None if that is not allowed."""
        if level in case:
            return case
        if level not in self.levels or case & self._named(self.factors.factor_of[level]):
            return None
        grown = case | {level}
        for name in self.factors.levels[level].having:
            if not grown & self._named(name):
                options = sorted(self.ordered(self._named(name)), key=lambda o: o not in preferred)
                tries = (self.adding(grown, option, preferred) for option in options)
                if not (found := next(filter(None, tries), None)):
                    return None
                grown = found
        return grown if self._free_of_conflict(grown) else None

    def dropping(self, case: Case, levels: Iterable[str]) -> Case:
        """`case` without the levels, and without those that need them."""
        left = case - set(levels)
        orphans = [name for name in left if not self._supplied(name, left)]
        return self.dropping(left, orphans) if orphans else left

    def allows(self, case: Case) -> bool:
        return all(self._supplied(name, case) for name in case) and self._free_of_conflict(case)

    def applies(self, condition: Condition, case: Case) -> bool:
        return (
            condition.device in (None, self._device)
            and all(case & self._named(name) for name in condition.having)
            and not any(case & self._named(name) for name in condition.without)
        )

    def reasons_to_keep(self, case: Case) -> dict[str, Case]:
        """Why the reference keeps some of the variations, and which."""
        flags = dict(self.factors.job.flags) | {DATA_LAYOUT: self.factors.job.data.layout}
        for name in self.ordered(case):
            level = self.factors.levels[name]
            flags |= level.flags | {DATA_LAYOUT: level.data.get("layout", flags[DATA_LAYOUT])}
        kept: dict[str, Case] = {}
        for each in self.factors.sensitivities:
            if each.present(flags):
                kept[each.reason] = case & self._varying(each.kinds)
        for rule in self.factors.legitimate:
            if self.applies(rule, case):
                named = (case & self._named(name) for name in rule.keep)
                kept[rule.reason] = kept.get(rule.reason, frozenset()).union(*named)
        return {reason: levels for reason, levels in kept.items() if levels}

    def _varied(self, case: Case) -> Case:
        """The levels that the job has and its reference lacks."""
        kept = (case - self.factors.variations).union(*self.reasons_to_keep(case).values())
        return case - self.supplied_from(case, kept)

    def supplied_from(self, case: Case, levels: Iterable[str]) -> Case:
        """The levels, and those of the case that they need."""
        part = frozenset(levels)
        needs = (name for level in part for name in self.factors.levels[level].having)
        grown = part.union(*(case & self._named(name) for name in needs))
        return part if grown == part else self.supplied_from(case, grown)

    def least_case(self, levels: Case, preferred: Case = frozenset()) -> Case | None:
        """The levels and what they need, or None if that is not allowed."""
        case: Case | None = frozenset()
        for level in self.ordered(levels):
            case = None if case is None else self.adding(case, level, levels | preferred)
        return case

    def plainest_case(self, known: Known) -> Case | None:
        names = (*known.having, *known.shown_with)
        named = ([level for level in self.levels if level in self._named(name)] for name in names)
        cases = (self.least_case(frozenset(levels)) for levels in product(*named))
        return next((case for case in cases if case and self.applies(known, case)), None)

    def groups(self, case: Case, most: int = 2) -> set[Case]:
        """What the case vouches for if it holds: each varied level, alone and beside others."""
        groups = (frozenset(g) for size in range(1, most + 1) for g in combinations(case, size))
        return set(self._vouched_for(case, groups))

    def groups_with(self, case: Case, level: str, most: int) -> Iterator[Case]:
        """Those of `groups` that have this level."""
        others = (g for size in range(most) for g in combinations(case - {level}, size))
        return self._vouched_for(case, (frozenset((level, *group)) for group in others))

    def vouches_for_all_of(self, case: Case, grown: Case) -> bool:
        """Whether `grown` is sure to have every group of `case`."""
        as_fine = case & self._coarse or not grown & self._coarse
        return bool(as_fine) and self.varied(case) <= self.varied(grown)

    def _vouched_for(self, case: Case, groups: Iterable[Case]) -> Iterator[Case]:
        # Low precision hides small errors, so such a case says little about its other pairs.
        varied, coarse = self.varied(case), case & self._coarse
        return (group for group in groups if group & varied and (not coarse or group & coarse))

    def ranks(self, case: Case) -> int:
        levels = [self.factors.levels[name] for name in self.ordered(case)]
        sizes: dict[str, int] = {}
        for flags in (self.factors.job.flags, *(level.flags for level in levels)):
            sizes |= {key: int(str(flags[flag])) for key, flag in _SIZES.items() if flags.get(flag)}
        tp, pp, cp, ep = (sizes.get(key, 1) for key in ("tp", "pp", "cp", "ep"))
        replicas = max((level.replicas for level in levels), default=1)
        return pp * math.lcm(tp * cp * replicas, sizes.get("etp", tp) * ep)

    def cost(self, case: Case, trained: Container[Case] = ()) -> float:
        """The ranks that the case starts, by its length; its reference's too, unless `trained`."""
        reference = case - self.varied(case)
        levels, usual = [self.factors.levels[name] for name in case], self.factors.job.steps
        launches = 2 if any(level.resume for level in levels) else 1
        ranks = launches * self.ranks(case) + self.ranks(reference) * (reference not in trained)
        return ranks * max((level.steps for level in levels if level.steps), default=usual) / usual

    def factors_of(self, case: Case) -> frozenset[str]:
        return frozenset(self.factors.factor_of[name] for name in case)

    def avoid(self, cause: Case) -> None:
        """Where a cause has a factor's plainest level and another, avoid all that factor's."""
        alike = [case for case in self.avoided if self.factors_of(case) == self.factors_of(cause)]
        settled, seen = cause.intersection(*alike), cause.union(*alike)
        options = (
            self.siblings(name)
            if name not in settled and self.siblings(name)[0] in seen
            else [name]
            for name in self.ordered(cause)
        )
        self.avoided += [case for case in map(frozenset, product(*options)) if case not in alike]

    def jobs(self, case: Case) -> tuple[Job, Job]:
        """The job and its reference. They are the same job if the case varies nothing."""
        job, reference = self.job(case), self.job(case - self.varied(case))
        if job.resume and any(self.factors.levels[name].resumes_as_reference for name in case):
            undone = flag_changes(job, reference)
            job = replace(job, resume=replace(job.resume, ranks=reference.ranks, flags=undone))
        return job, reference

    def job(self, case: Case) -> Job:
        job = self.factors.job
        for name in self.ordered(case):
            level = self.factors.levels[name]
            job = vary(job, **level.changes, advice=(*job.advice, *level.advice))
        return replace(job, ranks=self.ranks(case))

    def _levels_of_kinds(self, kinds: tuple[str, ...]) -> Case:
        levels = {name: self.factors.levels[name] for name in self.factors.variations}
        return frozenset(
            name
            for name, level in levels.items()
            if kinds_of(level.flags).intersection(kinds) or (level.replicas > 1 and "data" in kinds)
        )

    def _supplied(self, level: str, case: Case) -> bool:
        return all(case & self._named(name) for name in self.factors.levels[level].having)

    def _free_of_conflict(self, case: Case) -> bool:
        barred = (name for level in case for name in self.factors.levels[level].without)
        return (
            not any(case & self._named(name) for name in barred)
            and not any(self.applies(rule, case) for rule in self.excluded)
            and not any(avoided <= case for avoided in self.avoided)
            and self.ranks(case) <= self._most_ranks
        )
