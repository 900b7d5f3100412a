"""The result of each job of a diff, from its bits to its band and its reruns."""

import dataclasses
from typing import get_args

from lossgap.diffing.candidates import Candidate
from lossgap.diffing.outcomes import Pair, against_reference, by_band, by_bits
from lossgap.diffing.reach import Coverage
from lossgap.diffing.results import CHANGES, Diff, JobResult, Outcome, Skipped
from lossgap.diffing.strays import strays_of

_CLEAR_DISTANCE = 1e-3
STRAY = "it comes only now and then on HEAD, so no hunk is blamed"


class Ledger:
    """Jobs that it sets aside, and its notes, go straight into `diff`."""

    def __init__(self, diff: Diff) -> None:
        self._diff = diff
        self.pairs: dict[str, Pair] = {}
        self.results: dict[str, JobResult] = {}
        # For each job that counts, what it executed on BASE and on HEAD.
        self.seen: list[tuple[Candidate, Coverage, Coverage]] = []
        self._steady_crashes: set[object] = set()

    def add(self, pair: Pair) -> None:
        self.pairs[pair.candidate.name] = pair
        if isinstance(result := by_bits(pair), Skipped):
            self._diff.skipped.append(result)
        else:
            self.results[result.name] = result
            self.seen.append((pair.candidate, pair.base.coverage, pair.head.coverage))

    def trained(self) -> list[Candidate]:
        return [candidate for candidate, *_ in self.seen]

    def worst_first(self) -> list[JobResult]:
        def order(job: JobResult) -> tuple[int, object]:
            return get_args(Outcome).index(job.outcome), _plainness(self.pairs[job.name])

        return sorted(self.results.values(), key=order)

    def having(self, outcome: str) -> list[Pair]:
        names = (name for name, result in self.results.items() if result.outcome == outcome)
        return sorted((self.pairs[name] for name in names), key=_plainness)

    def steady_changes(self) -> set[str]:
        steady = (job.outcome for job in self.results.values() if job.note != STRAY)
        return {outcome for outcome in steady if outcome in CHANGES}

    def shows_clearly(self) -> bool:
        """A wide gap may yet be rounding in low precision, or a race."""
        if any(pair.distance >= _CLEAR_DISTANCE for pair in self.having("differs")):
            self.measure_bands()
        return bool(self.steady_changes())

    def confirm_crashes(self) -> None:
        """A crash may be a race's, or the machine's. The first of each kind has to come again."""
        for pair in [*self.having("crashed"), *self.having("mended")]:
            failed = pair.head if pair.head.failure else pair.base
            failure = None if failed.error else failed.failure
            if failure and failure.gist not in self._steady_crashes and self._is_steady(pair):
                self._steady_crashes.add(failure.gist)

    def measure_bands(self) -> None:
        """A band costs eight runs, so stop at the first change that fails the diff."""
        differing = self.having("differs")
        farthest = {
            p.candidate.job.precision: p for p in sorted(differing, key=lambda p: p.distance)
        }
        for pair in differing:
            known = [job for job in self.results.values() if job.note != STRAY]
            if any(
                job.outcome != "crashed" and self._diff.fails(job) and job.outcome in CHANGES
                for job in known
            ):
                return
            changed = [job for job in known if job.outcome in ("changed", "mended")]
            if changed and self._diff.intent_for(self.results[pair.candidate.name]):
                continue
            result = by_band(pair, measured=pair is farthest[pair.candidate.job.precision])
            if isinstance(result, Skipped):
                self._set_aside(result)
                continue
            if result.outcome == "changed":
                result = against_reference(pair, result)
            self.results[name := pair.candidate.name] = result
            if result.outcome in CHANGES and not self._is_steady(pair):
                # The two runs that took its place have no band yet.
                differing += [p for p in self.having("differs") if p.candidate.name == name]

    def _is_steady(self, pair: Pair) -> bool:
        """A change by chance still fails the diff, unless BASE has the race too."""
        name = pair.candidate.name
        if self.results[name].note == STRAY:
            return False
        if not (strays := strays_of(pair, self.results[name])):
            return True
        if not strays.agreeing or (strays.on_base and strays.on_head):
            self._set_aside(Skipped(name=name, reason="goes wrong now and then on both targets"))
        elif strays.on_head:
            self.results[name] = dataclasses.replace(self.results[name], note=STRAY)
        else:
            self._diff.notes.append(f"{name} goes wrong now and then on BASE")
            self._forget(name)
            self.add(strays.agreeing)
        return False

    def _set_aside(self, job: Skipped) -> None:
        self._diff.skipped.append(job)
        self._forget(job.name)

    def _forget(self, name: str) -> None:
        del self.results[name]
        self.seen = [each for each in self.seen if each[0].name != name]


def _plainness(pair: Pair) -> tuple[bool, bool, tuple[int, int]]:
    """The job to explain a change by: one that shows it clearly, in fp32, and costs little."""
    return (
        pair.distance < _CLEAR_DISTANCE,
        pair.candidate.job.precision != "fp32",
        pair.candidate.cost,
    )
