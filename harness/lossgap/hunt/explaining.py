"""From a case that fails to its cause: a refusal, a repeat of a finding, or a new finding."""

import functools
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lossgap.hunt.findings import Finding
from lossgap.hunt.log import Entry
from lossgap.hunt.oracles import Oracle
from lossgap.hunt.shrinking import Asker, plainest, shrink
from lossgap.hunt.space import Case, Space
from lossgap.hunt.trials import Kind, Outcome, Trials


@dataclass(frozen=True)
class Event:
    """What became of one case. `cause` is the smallest part of it that fails."""

    number: int
    case: Case
    kind: Kind
    causes: tuple[Case, ...] = ()
    finding: Finding | None = None
    # It has failed, and another event will give its cause.
    shrinking: bool = False
    oracle: Oracle = "layout"

    @property
    def cause(self) -> Case:
        return self.causes[-1] if self.causes else frozenset()


class Explainer:
    """Several threads may explain at once. `width` is how many tries each makes side by side."""

    def __init__(self, space: Space, trials: Trials, width: int) -> None:
        self._space, self._trials, self._width = space, trials, width
        self._lock = threading.Lock()
        self.findings: list[Finding] = []
        # Megatron's words for each combination that it refused.
        self.refused: dict[Case, str] = {}
        # Failures that a rerun or the measured noise did not bear out.
        self.dismissed: list[Case] = []

    def explain(self, entry: Entry, outcome: Outcome) -> Event:
        """The causes that an earlier command found spare the shrinking, if they still fail."""
        fails = functools.partial(self._fails_like, outcome)
        causes = entry.causes if entry.causes and fails(entry.causes[-1]) else ()
        event = functools.partial(
            Event, entry.number, entry.case, outcome.kind, oracle=outcome.oracle
        )
        ask = Asker(fails, self._trials.each, self._width)
        case = outcome.failing_part(entry.case)
        if outcome.kind == "refused":
            guesses = [*self._at_these_levels([*self.refused], case), self._named_in(outcome, case)]
            cause = causes[-1] if causes else shrink(self._space, case, ask, guesses)
            self.refused[cause] = self._trials.screen_for(outcome, cause).message
            return event((cause,))
        if not causes[1:] and (repeat := self._as_a_repeat(case, outcome, causes)):
            return event((repeat[0],), repeat[1])
        if not causes:
            if self._trials.screen_for(outcome, case, "fresh").kind == "held":
                # An earlier job left something in the ranks, or a race went the other way.
                self.dismissed.append(entry.case)
                return event()
            least = shrink(self._space, case, ask)
            causes = (least, plainest(self._space, least, ask))
        finding = self.confirmed(causes[-1], outcome, entry.number)
        if finding:
            finding.add_duplicate(causes[0])
        return event(causes, finding)

    def confirmed(self, cause: Case, outcome: Outcome, number: int) -> Finding | None:
        confirmed = self._trials.confirm(cause, outcome.oracle)
        if confirmed.kind != outcome.kind or confirmed.comparison is None:
            self.dismissed.append(cause)
            return None
        finding = Finding(self._space, cause, confirmed.comparison, number, outcome.oracle)
        with self._lock:
            if earlier := next(filter(finding.repeats, self.findings), None):
                earlier.add_duplicate(cause)
                return earlier
            self.findings.append(finding)
        return finding

    def _as_a_repeat(
        self, case: Case, outcome: Outcome, hints: tuple[Case, ...]
    ) -> tuple[Case, Finding] | None:
        """One try, which saves a shrinking where a finding is back, perhaps at other levels."""
        for earlier in [*self.findings]:
            for part in hints or self._at_these_levels([earlier.case], case):
                again = self._trials.screen_for(outcome, part)
                if again.comparison and earlier.repeats(
                    Finding(self._space, part, again.comparison, earlier.found_in, outcome.oracle)
                ):
                    earlier.add_duplicate(part)
                    return part, earlier
        return None

    def _fails_like(self, outcome: Outcome, case: Case) -> bool:
        return self._trials.screen_for(outcome, case).kind == outcome.kind

    def _at_these_levels(self, causes: Iterable[Case], case: Case) -> Iterator[Case]:
        """For each cause whose factors the case has too, the case's own levels of them."""
        space = self._space
        for wanted in map(space.factors_of, causes):
            if wanted <= space.factors_of(case):
                part = {name for name in case if space.factors.factor_of[name] in wanted}
                yield space.supplied_from(case, part)

    def _named_in(self, refusal: Outcome, case: Case) -> Case:
        words = refusal.message.lower().replace("_", "-").replace(" ", "-")
        levels = self._space.factors.levels
        named = (name for name in case if any(flag in words for flag in levels[name].flags))
        return self._space.supplied_from(case, named)
