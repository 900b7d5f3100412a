"""The hunt: keep the machine full of new cases, and shrink those that fail beside them."""

import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from lossgap.errors import BrokenTarget, CannotRun, LossgapError
from lossgap.hunt.dependences import Dependence, measure_dependence
from lossgap.hunt.drawing import Drawing
from lossgap.hunt.explaining import Event, Explainer
from lossgap.hunt.factors import Condition, Factors, Known
from lossgap.hunt.findings import Finding
from lossgap.hunt.log import Entry, Log
from lossgap.hunt.space import Case, Space
from lossgap.hunt.trials import Outcome, Trials
from lossgap.jobs.schema import digest
from lossgap.launch.options import TRANSLATED, options_of
from lossgap.launch.session import OutOfTime, Session
from lossgap.launch.supervising import HUNG

_MOST_ERRORS = 10
_RANKS_OF_A_CASE = 3
_RANKS_OF_A_SHRINKING = 4


class Hunt:
    """With a `folder`, it keeps a log there and goes on from it."""

    def __init__(
        self,
        session: Session,
        factors: Factors,
        *,
        seed: int,
        seconds: float,
        most_ranks: int,
        folder: Path | None = None,
    ) -> None:
        self.session, self.seed = session, seed
        self.unusable = _unusable(session, factors)
        self.space = Space(
            factors, device=session.device, most_ranks=most_ranks, unusable=self.unusable
        )
        self.trials = Trials(session, self.space, seconds)
        self.drawing = Drawing(self.space, seed)
        room = session.room()
        # One more than fits, so that no slot waits while a case is drawn or judged.
        self._at_once = -(-room // _RANKS_OF_A_CASE) + 1
        self._shrinkers = room // _RANKS_OF_A_SHRINKING + 1
        self.explainer = Explainer(self.space, self.trials, width=max(1, room // 8))
        self.events: list[Event] = []
        # Each varied level, pair and triple that was part of a case that held.
        self.covered: set[Case] = set()
        # The known findings that this target has too, each with the case that showed it.
        self.known: list[tuple[Known, Case]] = []
        # By the reason for which a reference keeps a variation.
        self.dependences: dict[str, Dependence | None] = {}
        self._looked_through = 0
        # The cases that have failed, and are not yet shrunk.
        self.failing: dict[int, Case] = {}
        # The cases in which lossgap or the machine failed, and how.
        self.errors: dict[Case, str] = {}
        name = digest([factors.job, factors.levels, self.space.levels, most_ranks])
        self._log = Log(folder / f"cases-{name}.json" if folder else None)

    @property
    def findings(self) -> list[Finding]:
        return self.explainer.findings

    @property
    def unfinished(self) -> Case | None:
        return next(iter(self.failing.values()), None)

    def run(self, most_cases: int | None = None) -> Iterator[Event]:
        with suppress(OutOfTime):
            self._check_plain_job()
            self._check_known()
            waiting = yield from self._replay(most_cases)
            with ThreadPoolExecutor(2 * self._at_once + self._shrinkers) as threads:
                try:
                    yield from self._search(threads, waiting, most_cases)
                except (KeyboardInterrupt, SystemExit):
                    self.session.stop()
                    raise

    def coverage(self) -> tuple[int, int, int]:
        """How many pairs held, lie behind a combination that fails, and are left to try."""
        untried = [goal for goal in self.drawing.goals if goal not in self.covered]
        left = sum(map(self.drawing.within_reach, untried))
        return len(self.drawing.goals) - len(untried), len(untried) - left, left

    def triples_held(self) -> int:
        return sum(len(group) == 3 for group in self.covered)

    def fields_never_varied(self) -> list[str]:
        """Those of Megatron's configs that had one value in all the cases that held."""
        return sorted(name for name, seen in self.trials.config_values.items() if len(seen) == 1)

    def levels_never_held(self) -> list[str]:
        held = {name for group in self.covered for name in group}
        return [name for name in self.space.levels if name not in held]

    def _check_plain_job(self) -> None:
        outcome = self.trials.screen(frozenset())
        if outcome.kind != "held":
            comparison = outcome.comparison
            why = (comparison.failure or comparison.reason) if comparison else outcome.message
            error = CannotRun if outcome.kind == "refused" else BrokenTarget
            raise error(f"the plain job does not train on {self.session.target.label}: {why}")

    def _check_known(self) -> None:
        """By behaviour: a target that has mended one, or fails otherwise, is hunted there too."""

        def shows(known: Known, case: Case) -> bool:
            hangs = known.symptom.error == HUNG
            outcome = self.trials.screen(case, known.symptom.by_step, known.oracle, hangs=hangs)
            if outcome.is_doubtful:
                outcome = self.trials.confirm(case, known.oracle)
            return outcome.comparison is not None and known.symptom.shown_by(outcome.comparison)

        space = self.space
        usable = not self.trials.without_transformers
        known = [each for each in space.factors.known if usable or each.oracle == "layout"]
        tries = [(each, case) for each in known if (case := space.plainest_case(each))]
        self.known = [*itertools.compress(tries, self.session.each(lambda t: shows(*t), tries))]
        for each, _ in self.known:
            self._leave_out(each)

    def _leave_out(self, known: Known) -> None:
        by_layout = known.oracle == "layout"
        (self.space.excluded if by_layout else self.trials.unlike_transformers).append(known)

    def _replay(self, most_cases: int | None) -> Generator[Event, None, list[Entry]]:
        """What the log has settled; returns the cases that it has not."""
        unsettled = []
        for entry in self._log.entries()[:most_cases]:
            if (outcome := self.trials.stored(entry.case)) and outcome.kind == "held":
                yield self._settle(Event(entry.number, entry.case, "held"))
            elif outcome and entry.causes:
                self.failing[entry.number] = entry.case
                yield self._settle(self.explainer.explain(entry, outcome))
            else:
                unsettled.append(entry)
        return unsettled

    def _search(
        self, threads: ThreadPoolExecutor, waiting: list[Entry], most_cases: int | None
    ) -> Iterator[Event]:
        screening: dict[Future[Outcome], Entry] = {}
        shrinking: dict[Future[Event], Entry] = {}
        measuring: dict[Future[Dependence | None], str] = {}
        failed: list[tuple[Entry, Outcome]] = []
        words: dict[Entry, str] = {}
        numbers = itertools.count(max((e.number for e in self._log.entries()), default=0) + 1)
        while True:
            # Failures come first: a pile of them at the end of the budget would tell nothing.
            while len(screening) < self._at_once and len(failed) <= self._shrinkers:
                under_way = [*(entry.case for entry in screening.values()), *self.failing.values()]
                room = most_cases is None or len(self.events) + len(under_way) < most_cases
                if waiting:
                    entry = waiting.pop(0)
                elif room and self.trials.has_time() and (case := self._draw(under_way)):
                    entry = Entry(next(numbers), case)
                else:
                    break
                screening[threads.submit(self.trials.examine, entry.case)] = entry
            for entry, outcome in [*failed]:
                # Once the first case with an error is shrunk, one try may explain the next.
                waits = outcome.error and outcome.error in map(words.get, shrinking.values())
                if len(shrinking) < self._shrinkers and not waits:
                    failed.remove((entry, outcome))
                    words[entry] = outcome.error
                    shrinking[threads.submit(self.explainer.explain, entry, outcome)] = entry
            for reason, case in self._unmeasured():
                measure = partial(measure_dependence, self.trials, self.space, case, reason)
                measuring[threads.submit(measure)] = reason
            pending: list[Future[Any]] = [*screening, *shrinking, *measuring]
            if not pending:
                return
            for done in wait(pending, return_when=FIRST_COMPLETED).done:
                with (
                    suppress(OutOfTime),
                    self._noting_errors(screening.get(done) or shrinking.get(done)),
                ):
                    if done in measuring:
                        reason = measuring.pop(done)
                        self.dependences[reason] = done.result()
                    elif done in shrinking:
                        del shrinking[done]
                        yield self._settle(done.result())
                    else:
                        entry = screening.pop(done)
                        outcome = done.result()
                        self.drawing.learn(entry.case, held=outcome.kind == "held")
                        if outcome.kind == "held":
                            yield self._settle(Event(entry.number, entry.case, "held"))
                        else:
                            self.failing[entry.number] = entry.case
                            self._log.add(entry)
                            failed.append((entry, outcome))
                            yield Event(entry.number, entry.case, outcome.kind, shrinking=True)

    @contextmanager
    def _noting_errors(self, entry: Entry | None) -> Iterator[None]:
        """A few cases that lossgap cannot judge must not cost the hunt all the others."""
        try:
            yield
        except LossgapError as error:
            if type(error) is not LossgapError or not entry or len(self.errors) >= _MOST_ERRORS:
                raise
            self.errors[entry.case] = str(error).partition("\n")[0]
            self.space.avoided.append(entry.case)

    def _draw(self, under_way: list[Case]) -> Case | None:
        """As if the cases under way will hold. What one that fails leaves open is drawn later."""
        taken = self.covered.union(*(self.space.groups(case, 3) for case in under_way))
        held = [event.case for event in self.events if event.kind == "held"]
        # A reference that has yet to hold could take all that share it down with it.
        references = [case - self.space.varied(case) for case in held]
        return self.drawing.case(len(self.events) + len(under_way), taken, references)

    def _settle(self, event: Event) -> Event:
        if event.kind == "held":
            self.covered |= self.space.groups(event.case, 3)
        for cause in dict.fromkeys(event.causes):
            if event.oracle == "transformers" and event.kind == "differed":
                self.trials.unlike_transformers.append(Condition(having=tuple(cause)))
            else:
                self.space.avoid(cause)
        self.events.append(event)
        self.failing.pop(event.number, None)
        self._log.add(Entry(event.number, event.case, event.causes))
        return event

    def _unmeasured(self) -> Iterator[tuple[str, Case]]:
        while self._looked_through < len(self.events):
            event = self.events[self._looked_through]
            self._looked_through += 1
            for reason in self.space.reasons_to_keep(event.case) if event.kind == "held" else ():
                if reason not in self.dependences:
                    self.dependences[reason] = None
                    yield reason, event.case


def _unusable(session: Session, factors: Factors) -> dict[str, str]:
    """The levels that this machine or this Megatron lacks, and why."""
    known = TRANSLATED.union(*(option.names for option in options_of(session)))
    unusable = {}
    for name, level in factors.levels.items():
        flags = [flag.lstrip("-").replace("_", "-") for flag in level.flags]
        if level.device not in (None, session.device):
            unusable[name] = f"only for the device {level.device}"
        elif reason := session.unmet_need(level.needs):
            unusable[name] = reason
        elif lacking := [flag for flag in flags if flag not in known]:
            unusable[name] = f"this Megatron has no flag '{lacking[0]}'"
    return unusable
