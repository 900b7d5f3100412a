"""From a case that fails to one that fails and has no level to spare."""

from collections.abc import Callable, Iterable, Sequence

from lossgap.hunt.space import Case, Space

# The first of these cases that still fails, if any does.
FirstFailing = Callable[[Sequence[Case]], Case | None]


def shrink(space: Space, case: Case, first_failing: FirstFailing, guesses: Iterable[Case]) -> Case:
    """Drops ever smaller runs of levels, after trying the `guesses` at what matters.

    Unlike delta debugging it never tries a run alone, which lacks the levels that it needs.
    """
    hinted = [space.dropping(case, case - guess) for guess in guesses]
    case = first_failing([guess for guess in hinted if guess and guess != case]) or case
    size = len(case)
    while size > 1:
        size = max(1, min(size, len(case)) // 2)
        # Variations first: without them, the cases that follow need fewer ranks.
        waiting = space.ordered(case)[::-1]
        while waiting:
            starts = range(0, len(waiting), size)
            tries = [space.dropping(case, waiting[at : at + size]) for at in starts]
            if (smaller := first_failing(tries)) is None:
                break
            case = smaller
            waiting = [name for name in waiting[size * tries.index(smaller) :] if name in case]
    # A level may have been needed only beside one that went later.
    while smaller := first_failing([space.dropping(case, [name]) for name in space.ordered(case)]):
        case = smaller
    return case


def plainest(space: Space, case: Case, first_failing: FirstFailing) -> Case:
    """The case with each factor at its first usable level, where it still fails so."""
    for level in space.ordered(case):
        plain = next((name for name in space.siblings(level) if _fits(space, case, level, name)), level)
        if level in case and plain != level and first_failing([swapped := case - {level} | {plain}]):
            case = shrink(space, swapped, first_failing, ())
    return case


def _fits(space: Space, case: Case, level: str, other: str) -> bool:
    return other == level or space.allows(case - {level} | {other})
