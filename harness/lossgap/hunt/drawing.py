"""Which case to try next: grown greedily around a pair that is still to be covered."""

import functools
import math
import random
from collections import Counter
from collections.abc import Sequence
from itertools import chain, combinations

from lossgap.hunt.factors import Factors
from lossgap.hunt.space import Case, Space

_CANDIDATES = 6
# What it takes to compare a new reference with transformers too.
_RUNS_FOR_TRANSFORMERS = 2
# One case in so many is for the level that lags most. FP8 and graphs would otherwise come last.
_CATCHING_UP = 3
# A level's need is the share of its pairs that are left. This keeps the order random at 0.
_LEAST_NEED = 0.02
# Bugs cluster. This is added to the need of the factor that most known findings have.
_PRONE_TO_BUGS = 0.5
# Chance may shrink a need to this share of it.
_CHANCE = 0.3
# The levels that a case may have. These keep about four cases in ten failing, or fewer.
_FIRST_SIZE, _LEAST_SIZE, _AFTER_A_FAILURE = 18, 8, 0.92


class Drawing:
    """A function of the seed, the outcomes so far and the combinations to avoid.

    A covering array made beforehand would not do. Most constraints are learnt only as the hunt
    goes, and cutting its rows down to them starves the levels that conflict with many others.
    """

    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._seed = space, seed
        # Every pair, and lone variation, that some case could vouch for.
        self.goals = [goal for goal in self._shuffled(1, 2) if self.within_reach(goal)]
        self._goals_of = Counter(chain(*self.goals))
        self._proneness = _proneness(space.factors)
        self._unreachable: set[Case] = set()
        self._size: float = _FIRST_SIZE

    def learn(self, case: Case, *, held: bool) -> None:
        """A large case covers more. Where faults abound it has several, and is slow to shrink."""
        if not held:
            self._size = max(_LEAST_SIZE, self._size * _AFTER_A_FAILURE)
        elif len(case) + 2 >= self._size:
            self._size += 1

    def within_reach(self, goal: Case) -> bool:
        return self._least_case(goal) is not None

    def case(self, number: int, covered: set[Case], references: Sequence[Case] = ()) -> Case | None:
        """The candidate that covers most new pairs per process; after all pairs, triples.

        Some candidates are new variations of `references`, which need not be trained again.
        """
        space, dice = self._space, random.Random(f"{self._seed} {number}")
        left = Counter(chain(*(goal for goal in self.goals if goal not in covered)))
        shares = {name: left[name] / (self._goals_of[name] or 1) for name in space.levels}
        needs = {name: shares[name] + _PRONE_TO_BUGS * self._proneness[name] for name in shares}
        pairs = _rotated(self.goals, dice)
        if number % _CATCHING_UP == _CATCHING_UP - 1:
            pairs.sort(key=lambda goal: -max(map(shares.__getitem__, goal)))
            references = ()
        most, goals = 2, self._open(pairs, covered)
        if not goals:
            most, goals = 3, self._open(_rotated(self._triples, dice), covered)
        growth = _Growth(space, covered, most, self._size)
        cases = []
        for goal in goals:
            levels = _neediest_first(needs, dice)
            start = self._least_case(goal, growth.favourites(levels)) or self._least_case(goal)
            assert start is not None
            cases.append(growth.filled(start, levels, goal=goal))
        for reference in dice.sample(references, min(len(references), len(goals))):
            levels = [
                name for name in _neediest_first(needs, dice) if name in space.factors.variations
            ]
            cases.append(growth.filled(reference, levels, reference=reference))

        def worth(case: Case) -> float:
            new = case - space.varied(case) not in references
            cost = space.cost(case, references) + new * _RUNS_FOR_TRANSFORMERS
            return len(growth.gain(case)) / cost

        return max(filter(growth.gain, cases), key=worth, default=None)

    @functools.cached_property
    def _triples(self) -> list[Case]:
        return self._shuffled(3)

    def _shuffled(self, *sizes: int) -> list[Case]:
        levels = self._space.levels
        groups = [frozenset(group) for size in sizes for group in combinations(levels, size)]
        random.Random(self._seed).shuffle(groups)
        return groups

    def _open(self, goals: list[Case], covered: set[Case]) -> list[Case]:
        found: list[Case] = []
        for goal in goals:
            if goal in covered or goal in self._unreachable:
                continue
            if not self.within_reach(goal):
                self._unreachable.add(goal)
            elif len(found := [*found, goal]) == _CANDIDATES:
                break
        return found

    def _least_case(self, goal: Case, preferred: Case = frozenset()) -> Case | None:
        case = self._space.least_case(goal, preferred)
        return case if case and goal in self._space.groups(case, len(goal)) else None


def _rotated(goals: list[Case], dice: random.Random) -> list[Case]:
    at = dice.randrange(len(goals) or 1)
    return goals[at:] + goals[:at]


def _proneness(factors: Factors) -> dict[str, float]:
    """For each level, from 0 to 1: how many of the known findings have its factor."""
    factor_of = factors.factor_of
    findings = {
        each.reason: {factor_of.get(name, name) for name in each.having} for each in factors.known
    }
    counts = Counter(chain(*findings.values()))
    most = max(counts.values(), default=1)
    return {level: math.sqrt(counts[factor] / most) for level, factor in factor_of.items()}


def _neediest_first(needs: dict[str, float], dice: random.Random) -> list[str]:
    return sorted(needs, key=lambda name: -(needs[name] + _LEAST_NEED) * dice.uniform(_CHANCE, 1))


class _Growth:
    """Adds levels to a case while it covers more. Its `gain` is in groups of up to `most`."""

    def __init__(self, space: Space, covered: set[Case], most: int, size: float) -> None:
        self._space, self._covered, self._size = space, covered, size
        self.gain = functools.cache(lambda case: space.groups(case, most) - covered)

    def favourites(self, levels: list[str]) -> Case:
        """The first of each factor, for a level that needs any one of a factor's."""
        return frozenset(
            {self._space.factors.factor_of[name]: name for name in levels[::-1]}.values()
        )

    def filled(
        self, case: Case, levels: list[str], goal: Case | None = None, reference: Case | None = None
    ) -> Case:
        """It goes on covering the `goal`, or keeps its `reference`."""
        space, favourites = self._space, self.favourites(levels)
        for level in levels:
            if len(case) >= self._size:
                break
            grown = None if level in case else space.adding(case, level, favourites)
            if not grown or reference not in (None, grown - space.varied(grown)):
                continue
            if space.vouches_for_all_of(case, grown):
                # Most bugs take three or four levels, so a new triple is reason enough.
                better = not self._covered.issuperset(space.groups_with(grown, level, 3))
            else:
                # A model such as dropout undoes variations.
                better = len(self.gain(grown)) > len(self.gain(case))
                better = better and (goal is None or goal in self.gain(grown))
            case = grown if better else case
        return case
