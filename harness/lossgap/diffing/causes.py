"""From the jobs that changed to the hunks at fault: one cause after another, until none is left.

Half a patch has faults of its own. So a selection of hunks counts only if it gives what HEAD
gives, and the hunks of each cause stay applied while the next is looked for.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from lossgap.diffing.attempts import Attempt, attempt
from lossgap.diffing.hunks import Hunk, Patch
from lossgap.diffing.locating import locate
from lossgap.diffing.narrowing import Narrowing
from lossgap.diffing.outcomes import Pair, by_band, by_bits
from lossgap.diffing.reach import Reach
from lossgap.diffing.results import CHANGES, Cause, JobResult, Skipped
from lossgap.diffing.strays import strays_of
from lossgap.launch.session import Session
from lossgap.verdicts.tensors.distances import pairs

_MOST_CAUSES = 6
# How near to HEAD's value a copy has to come, as a share of the way from BASE's.
_NEAR = 0.05


class Causes:
    """With `exact`, a changed bit is a change."""

    def __init__(self, patch: Patch, reach: Reach, narrowing: Narrowing, *, exact: bool) -> None:
        self._patch, self._reach, self._narrowing, self._exact = patch, reach, narrowing, exact
        self.hunks: list[Hunk] = []
        self.notes: list[str] = []

    def find(self, differing: Sequence[Pair], result: JobResult) -> Iterator[Cause]:
        """`result` is that of the first of the jobs, which is known to have changed."""
        pair = differing[0]
        for _ in range(_MOST_CAUSES):
            cause = self._cause(pair, result)
            yield _located(pair, cause)
            if cause.doubt or len(self.hunks) == len(self._patch.hunks):
                return
            if not (following := self._next(self._narrowing.applied(self.hunks), differing)):
                return
            pair, result = following
        self.notes.append(f"the search stopped at {_MOST_CAUSES} causes, and there are more")

    def _cause(self, pair: Pair, result: JobResult) -> Cause:
        likely = self._reach.hunks(pair.original.coverage, pair.head.coverage)

        def shows(copy: Session) -> bool:
            return is_like_head(_on(copy, pair), pair, result)

        hunks, doubt = self._narrowing.fewest(likely, shows, applied=self.hunks)
        self.hunks += hunks
        return Cause(
            job=result.name,
            outcome=result.outcome,
            comparison=result.comparison,
            culprits=[self._narrowing.culprit(hunk, result.name) for hunk in hunks],
            doubt=doubt,
        )

    def _next(self, copy: Session, differing: Sequence[Pair]) -> tuple[Pair, JobResult] | None:
        """A job in which HEAD is still another than the copy with the hunks found so far."""
        measured = True
        for first, ran in zip(
            differing, copy.each(functools.partial(_on, copy), differing), strict=True
        ):
            pair = Pair(first.candidate, ran, first.head, first.base)
            found = by_bits(pair)
            if ran.failure and not (first.base.failure or first.head.failure):
                self.notes.append(f"{first.candidate.name} needs more hunks than these to run")
            elif isinstance(found, Skipped) or found.outcome == "identical":
                continue
            elif found.outcome != "differs":
                return pair, found
            elif self._exact:
                return pair, dataclasses.replace(found, outcome="rounding")
            elif isinstance(found := by_band(pair, measured=measured), Skipped):
                self.notes.append(f"{found.name} may have another cause: {found.reason}")
            elif found.outcome in CHANGES and not strays_of(pair, found):
                return pair, found
            measured = False
        return None


def is_like_head(copy: Attempt, pair: Pair, result: JobResult) -> bool:
    """In how it fails, or else in the first value that HEAD changes."""
    if copy.failure or pair.head.failure:
        failures = copy.failure, pair.head.failure
        return len({failure and failure.gist for failure in failures}) == 1
    if pair.base.failure:
        return True
    first = result.comparison.first_step, result.comparison.first_tensor
    changed = [each for each in pairs(pair.head.trace, pair.base.trace) if not each.identical]
    gap = next((each for each in changed if (each.step, each.name) == first), None)
    gap = gap or next(iter(changed), None)
    if gap is None:
        # Only the ranks' copies of a tensor have come apart.
        stray = by_bits(Pair(pair.candidate, pair.base, copy))
        return isinstance(stray, JobResult) and stray.outcome != "identical"
    same = (each for each in pairs(copy.trace, pair.head.trace) if each.name == gap.name)
    left = next((each for each in same if each.step == gap.step), None)
    if left is None or left.found is None or left.expected is None:
        return left is None and gap.found is None
    if not all(gap.finite):
        return len(set(left.finite)) == 1
    return left.identical or left.distance <= _NEAR * gap.distance


def _on(session: Session, pair: Pair) -> Attempt:
    return attempt(session, pair.candidate.run, f"{pair.candidate.name}: {session.target.label}")


def _located(pair: Pair, cause: Cause) -> Cause:
    step, bits = cause.comparison.first_step, by_bits(pair)
    # Once the weights differ, so does every submodule.
    in_time = isinstance(bits, JobResult) and bits.comparison.first_step == step
    if not (step and in_time) or pair.candidate.job.graphed:
        return cause
    watched, origin = locate(pair.head.side, pair.base.side, step)
    return replace(cause, watched=watched, origin=origin)
