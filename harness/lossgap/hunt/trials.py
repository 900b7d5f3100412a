"""Running a case against its reference."""

import copy
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from lossgap.differential.judging import NeverReplayed, Policy, Side, judge
from lossgap.errors import BadInput, CannotRun
from lossgap.hunt.factors import Condition
from lossgap.hunt.oracles import Oracle, demands_of, jobs_for, part_for_transformers
from lossgap.hunt.space import Case, Space
from lossgap.jobs.schema import Job
from lossgap.launch import machine
from lossgap.launch.reference import NEEDS_TRANSFORMERS
from lossgap.launch.runs import Run, execute_run, train
from lossgap.launch.session import OutOfTime, Session
from lossgap.launch.supervising import HUNG
from lossgap.traces.schema import Trace
from lossgap.verdicts.model import Comparison, Verdict
from lossgap.verdicts.tensors.demands import Demands

Kind = Literal["held", "refused", "differed", "crashed"]
# Only the last measures the noise.
Runs = Literal["quick", "fresh", "confirming"]
_SHARE_OF_THE_TIMEOUT = 0.1


class Outcome(Struct, kw_only=True):
    kind: Kind
    comparison: Comparison | None = None
    # Megatron's words, where it refused.
    message: str = ""
    # The steps that it takes to see the failure.
    steps: int | None = None
    oracle: Oracle = "layout"
    # Whether only the reference crashed.
    in_the_reference: bool = False
    # Where only some of the case's levels were in the job that failed.
    part: Case | None = None

    def failing_part(self, case: Case) -> Case:
        return case if self.part is None else self.part

    @property
    def is_doubtful(self) -> bool:
        return self.comparison is not None and self.comparison.verdict is Verdict.INCONCLUSIVE

    @property
    def error(self) -> str:
        """The words of a crash or a refusal, less the numbers that differ from case to case."""
        failure = self.comparison and self.comparison.failure
        return re.sub(r"\d\w*", "", failure.message if failure else self.message)

    @property
    def is_race(self) -> bool:
        """Whether it took a replay to see the failure."""
        differences = self.comparison.differences if self.comparison else []
        return any(each.invariant == "replay" for each in differences)


class Trials:
    def __init__(self, session: Session, space: Space, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._session, self._space = session.until(self._deadline), space
        # The values that each field of Megatron's configs has had.
        self.config_values: defaultdict[str, set[str]] = defaultdict(set)
        found = machine.package_version("transformers")
        self.without_transformers = "" if found else NEEDS_TRANSFORMERS
        # The hashes of the jobs that agreed with it.
        self.held_by_transformers: set[str] = set()
        # Findings against it, known or new. Such cases are still compared by layout.
        self.unlike_transformers: list[Condition] = []
        self._outcomes: dict[tuple[str, str, Runs, bool, float], Outcome] = {}

    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def each(self, ask: Callable[[Case], bool], cases: Iterable[Case]) -> list[bool]:
        return self._session.each(ask, cases)

    def stored(self, case: Case) -> Outcome | None:
        """The screening, if it takes no new run."""
        past = copy.copy(self)
        past._session = self._session.until(-math.inf)
        try:
            return past.examine(case)
        except OutOfTime:
            return None

    def first_steps(self, *cases: Case) -> list[Trace]:
        jobs = (self._space.job(case) for case in cases)
        paths = self._space.factors.paths
        runs = (Run(replace(job, steps=1), paths=paths, quick=True) for job in jobs)
        return self._session.each(lambda run: train(self._session, run, "dependence"), runs)

    def examine(self, case: Case) -> Outcome:
        """The screening by each oracle in turn, up to the first that the case fails."""
        outcome = self.screen(case)
        # Measuring the noise takes fewer runs than shrinking something that may be rounding.
        if outcome.is_doubtful and (measured := self.confirm(case)).kind == "held":
            outcome = measured
        if outcome.kind == "held" and not self.without_transformers:
            part = part_for_transformers(self._space, case, self.unlike_transformers)
            # Where even the plain job differs, there is nothing more to learn.
            if not any(self._space.applies(each, part) for each in self.unlike_transformers):
                checked = self.screen(part, oracle="transformers")
                return outcome if checked.kind == "refused" else replace(checked, part=part)
        return outcome

    def screen_for(self, failure: Outcome, case: Case, runs: Runs = "quick") -> Outcome:
        """A screening with no more runs and steps than it takes to see such a failure."""
        crash = failure.comparison and failure.comparison.failure
        hangs = bool(crash and crash.error == HUNG)
        steps, oracle = failure.steps, failure.oracle
        alone = failure.kind in ("crashed", "refused")
        return self.screen(
            case, steps, oracle, runs, replay=failure.is_race, hangs=hangs, alone=alone
        )

    def screen(
        self,
        case: Case,
        steps: int | None = None,
        oracle: Oracle = "layout",
        runs: Runs = "quick",
        *,
        replay: bool = True,
        hangs: bool = False,
        alone: bool = False,
    ) -> Outcome:
        """A quick judgement, for the search and for shrinking.

        `hangs` says that it may well. A job that runs `alone` has no reference.
        """
        if (jobs := jobs_for(self._space, case, oracle)) is None:
            return Outcome(kind="refused", message="transformers cannot express it")
        if steps and not jobs[0].graphed and not jobs[0].resume:
            jobs = replace(jobs[0], steps=steps), replace(jobs[1], steps=steps)
        # On a shared GPU a healthy job can be slow, as others take their turns.
        if hangs and self._session.device == "cpu":
            jobs = replace(jobs[0], timeout=jobs[0].timeout * _SHARE_OF_THE_TIMEOUT), jobs[1]
        job, reference = jobs
        outcome = self._outcome(job, job if alone else reference, runs, replay)
        part = case - self._space.varied(case) if outcome.in_the_reference else None
        return replace(outcome, oracle=oracle, part=part)

    def confirm(self, case: Case, oracle: Oracle = "layout") -> Outcome:
        """The judgement of a scenario: new processes, and the noise measured on the reference."""
        jobs = jobs_for(self._space, case, oracle)
        assert jobs, "only a case that was screened is confirmed"
        job, reference = jobs
        outcome = self._outcome(job, reference, "confirming")
        first = outcome.comparison and outcome.comparison.first_tensor
        if first and first.startswith("routing/"):
            # A near-tie between two experts repeats as well as a bug does, but only on one seed.
            job, reference = (replace(j, seed=j.seed + 1) for j in (job, reference))
            if (again := self._outcome(job, reference, "quick")).kind == "held":
                return again
        return outcome

    def _outcome(self, job: Job, reference: Job, runs: Runs, replay: bool = True) -> Outcome:
        key = (job.hash(), reference.hash(), runs, replay, job.timeout)
        if key not in self._outcomes:
            try:
                self._outcomes[key] = self._judge(job, reference, runs, replay)
            except NeverReplayed as error:
                self._outcomes[key] = Outcome(kind="refused", message=str(error))
            except (BadInput, CannotRun) as error:
                self._outcomes[key] = Outcome(kind="refused", message=str(error), steps=1)
        return self._outcomes[key]

    def _judge(self, job: Job, reference: Job, runs: Runs, replay: bool) -> Outcome:
        paths, confirming = self._space.factors.paths, runs == "confirming"
        quick, fresh = not confirming, runs == "fresh"
        run = partial(Run, repeat=int(confirming), quick=quick, fresh=fresh, paths=paths)
        demands = demands_of(job) if replay else Demands(invariants={"replay": False})
        sides = [
            Side(self._session, run(job, demands=demands), "case"),
            Side(self._session, run(reference), "reference"),
        ]
        judged = judge(sides[0], sides[1], Policy(screening=not confirming))
        comparison = judged.comparison
        if comparison.verdict.holds:
            if reference.engine == "transformers":
                self.held_by_transformers.add(job.hash())
            # A job that is its own reference shows nothing about its fields.
            for side in sides if job != reference else ():
                facts = execute_run(side.session, side.run, side.label).reports[0].value
                for name, value in facts.get("config", {}).items():
                    self.config_values[name].add(value)
            return Outcome(kind="held")
        if not (failure := comparison.failure):
            return Outcome(kind="differed", comparison=comparison, steps=comparison.first_step)
        trained = next(t.steps for t in (judged.trace, judged.reference) if t and t.failure)
        failed = partial(Outcome, in_the_reference=not (judged.trace and judged.trace.failure))
        if not trained and any(each.matches(failure) for each in self._space.factors.refusals):
            return failed(kind="refused", message=failure.message, steps=1)
        return failed(kind="crashed", comparison=comparison, steps=None if trained else 1)
