"""From a case that fails to one that fails and has no level to spare."""

from bisect import bisect_left
from collections.abc import Callable, Iterable

from lossgap.hunt.space import Case, Space

Fails = Callable[[Case], bool]


def shrink(space: Space, case: Case, fails: Fails, guesses: Iterable[Case] = ()) -> Case:
    """Bisects for the last level that is needed, then for the last before that, and so on.

    A cause is a few levels scattered among twenty, where delta debugging takes twice the tries.
    """
    case = next((guess for guess in guesses if guess and guess != case and fails(guess)), case)
    # What costs ranks stands last, so that most tries go without it.
    suspects = sorted(
        space.ordered(case), key=lambda name: space.cost(space.supplied_from(case, [name]))
    )
    cause: Case = frozenset()

    def fails_with_the_first(count: int) -> bool:
        return fails(space.supplied_from(case, [*cause, *suspects[:count]]))

    while suspects and not fails(cause):
        needed = bisect_left(range(len(suspects)), True, 1, key=fails_with_the_first)
        cause = space.supplied_from(case, [*cause, suspects[needed - 1]])
        suspects = [name for name in suspects[: needed - 1] if name not in cause]
    # One level can undo the effect of another, which bisection does not foresee.
    for name in space.ordered(cause):
        if fails(smaller := space.dropping(cause, [name])):
            return shrink(space, smaller, fails)
    return cause


def plainest(space: Space, case: Case, fails: Fails) -> Case:
    """The case with each factor at its first level that fits, where it still fails so."""
    for level in space.ordered(case):
        siblings = space.siblings(level)
        swaps = (case - {level} | {name} for name in siblings[: siblings.index(level)])
        if level in case and (swap := next(filter(space.allows, swaps), None)) and fails(swap):
            case = shrink(space, swap, fails)
    return case
