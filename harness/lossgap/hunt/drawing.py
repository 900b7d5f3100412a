"""Which case to try next: rows of covering arrays, cut down to what is allowed."""

import math
import random
from collections.abc import Iterator
from itertools import combinations, count, islice

import covertable

from lossgap.hunt.space import Case, Space

_ROWS_PER_CHOICE = 6


class Drawing:
    """A function of the seed, the pairs that are covered and the combinations to avoid.

    covertable is not given the constraints: most are learnt only as the hunt goes, and it takes
    longer to propagate a hundred of them than a case takes to run.
    """

    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._seed = space, seed
        self._rows: list[Case] = []
        self._source = self._arrays()
        groups = (group for size in (1, 2) for group in combinations(space.levels, size))
        # Every pair, and lone variation, that some case could vouch for.
        self.goals = [goal for goal in map(frozenset, groups) if self._least_case(goal)]
        random.Random(seed).shuffle(self.goals)

    def within_reach(self, goal: Case) -> bool:
        return self._least_case(goal) is not None

    def case(self, number: int, covered: set[Case]) -> Case | None:
        """Of a few rows, each bent to hold an open pair, the one that covers most for its cost."""
        dice = random.Random(f"{self._seed} {number}")
        at = dice.randrange(len(self.goals) or 1)
        goals = (goal for goal in self.goals[at:] + self.goals[:at] if goal not in covered)
        cases = []
        for place, goal in enumerate(islice(filter(self.within_reach, goals), _ROWS_PER_CHOICE)):
            row = self._row(number * _ROWS_PER_CHOICE + place)
            cases.append(self._filled(goal, row, covered, dice))
        return max(cases, key=lambda case: self._worth(case, covered), default=None)

    def _worth(self, case: Case, covered: set[Case]) -> float:
        # The root leaves wide layouts a fair share: that is where the bugs are.
        return len(self._space.pairs(case) - covered) / math.sqrt(self._space.cost(case))

    def _filled(self, goal: Case, row: Case, covered: set[Case], dice: random.Random) -> Case:
        space = self._space
        case = self._least_case(goal, row) or self._least_case(goal)
        assert case is not None
        levels = space.ordered(row)
        dice.shuffle(levels)
        gain = space.pairs(case) - covered
        # Models last, so that one such as dropout stays out where it would undo the variations.
        for level in sorted(levels, key=lambda name: name not in space.factors.variations):
            if grown := space.adding(case, level, row):
                grown_gain = space.pairs(grown) - covered
                if goal in grown_gain and len(grown_gain) >= len(gain):
                    case, gain = grown, grown_gain
        return case

    def _least_case(self, goal: Case, preferred: Case = frozenset()) -> Case | None:
        case: Case | None = frozenset()
        for level in self._space.ordered(goal):
            case = None if case is None else self._space.adding(case, level, goal | preferred)
        return case if case and goal in self._space.pairs(case) else None

    def _row(self, index: int) -> Case:
        self._rows += islice(self._source, max(0, index + 1 - len(self._rows)))
        return self._rows[index]

    def _arrays(self) -> Iterator[Case]:
        factor_of = self._space.factors.factor_of
        values: dict[str, list[str]] = {}
        for level in self._space.levels:
            values.setdefault(factor_of[level], [""]).append(level)
        for number in count():
            for row in covertable.make_async(
                values,
                strength=min(2, len(values)),
                criterion=covertable.criteria.simple,
                salt=f"{self._seed} {number}",
            ):
                yield frozenset(filter(None, row.values()))
