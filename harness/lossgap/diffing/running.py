"""The steps of a diff: train what the change can reach, judge it, and find the cause."""

import dataclasses
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

from lossgap.differential.judging import repeats_its_bits
from lossgap.diffing.attempts import Attempt, attempt, carry_over
from lossgap.diffing.candidates import Candidate, of_scenarios, with_every_feature
from lossgap.diffing.causes import Causes
from lossgap.diffing.ends import changed_scripts
from lossgap.diffing.hunks import Hunk, Patch
from lossgap.diffing.influence import Influence
from lossgap.diffing.intent import Intent
from lossgap.diffing.ledger import STRAY, Ledger
from lossgap.diffing.mixing import Mixer
from lossgap.diffing.narrowing import MOST_COPIES, Narrowing
from lossgap.diffing.outcomes import Pair
from lossgap.diffing.reach import Coverage, Line, Reach
from lossgap.diffing.results import Diff
from lossgap.diffing.trying import Trier, in_turn
from lossgap.diffing.unexecuted import known_reason, unexecuted
from lossgap.errors import BadInput, BrokenTarget, CannotRun
from lossgap.hunt.factors import Factors, load_factors
from lossgap.launch.options import Option, options_of
from lossgap.launch.protocol import LINES_VARIABLE
from lossgap.launch.session import Session
from lossgap.launch.supervising import HUNG
from lossgap.scenarios.loading import find_scenarios
from lossgap.scenarios.schema import Scenario

TRIES = 12
# A flag may uncover another condition behind it.
_GUARD_ROUNDS = 3
_MOST_LINES_TRIED = 150
# The second has stand-ins for the jobs that BASE cannot train.
_ROUNDS_OF_SCENARIOS = 2
_FIRST_JOBS = 4


@dataclass(frozen=True, kw_only=True)
class Request:
    # Only these. By default: the built-in scenarios, and mixes of the factors.
    scenarios: Sequence[Scenario] = ()
    # Beside those.
    also: Sequence[Scenario] = ()
    # Also the built-in jobs whose flags all occur in others.
    every_job: bool = False
    factors: Factors = field(default_factory=load_factors)
    exact: bool = False
    intents: tuple[Intent, ...] = ()
    # The most jobs to make for the guards of lines, and at most two thirds as many mixes.
    tries: int = TRIES
    # The most copies of BASE in which to narrow a change.
    copies: int = MOST_COPIES


def run_diff(
    base: Session, head: Session, request: Request, judged: Callable[[Diff], None] | None = None
) -> Diff:
    """`judged` gets the diff once it has a verdict. The causes are then added to it."""
    patch = Patch(base.target, head.target)
    diff = Diff(
        base=base.target.label,
        head=head.target.label,
        device=base.device,
        exact=request.exact,
        intents=request.intents,
        hunks=len(patch.hunks),
        unexecuted=changed_scripts(base.target, head.target),
    )
    if patch.hunks:
        search = _Search(base, head, patch, request, diff)
        search.train()
        search.judge()
        if judged:
            judged(diff)
        with closing(Narrowing(patch, head, request.copies)) as narrowing:
            search.explain(narrowing)
    return diff


class _Search:
    def __init__(self, base: Session, head: Session, patch: Patch, request: Request, diff: Diff):
        self._base, self._head, self._patch = base, head, patch
        self._request, self._diff, self._scripts = request, diff, diff.unexecuted
        self._options = _options(base, head)
        self._reach = Reach(patch, self._options, base.device)
        self._influence = Influence(patch, base.device)
        # Whether running the changed modules does more than define names.
        self._has_effects = False
        # What one job executed on BASE and on HEAD, with the lines of the imports.
        self._imports = Coverage(), Coverage()
        self._mixer = Mixer(request.factors, base, self._options[0] or self._options[1])
        self._trier = Trier(patch, self._mixer, self._options)
        self._started: set[str] = set()
        self._head_deadline = math.inf
        self._jobs = Ledger(diff)
        self._tried: dict[Line, str] = {}

    def train(self) -> None:
        request = self._request
        own, skipped = of_scenarios([*request.scenarios, *request.also], self._base, builtin=False)
        usual: list[Candidate] = []
        if not request.scenarios:
            usual, left_out = of_scenarios(find_scenarios(), self._base, builtin=True)
            usual, skipped = [*map(self._mixer.fitted, usual)], skipped + left_out
        self._diff.skipped += skipped
        settled = self._train_until_settled(own, self._rounds(usual) if usual else ())
        for pair in filter(None, (self._jobs.pairs.get(candidate.name) for candidate in own)):
            if isinstance(pair.base.error, BadInput) and isinstance(pair.head.error, BadInput):
                raise BadInput(f"{pair.candidate.name}: {pair.head.error}")
        if not self._jobs.seen:
            reasons = "".join(f"\n  {s.name}: {s.reason}" for s in self._diff.skipped[-5:])
            if not any(skipped.unjudged for skipped in self._diff.skipped):
                raise CannotRun(f"no job trains on either target:{reasons}")
            return
        self._jobs.confirm_crashes()
        if not (settled or "crashed" in self._jobs.steady_changes()):
            self._try_guards()
            self._try_spared(usual)
            # What is mere rounding in these jobs may be a change in others.
            if not (request.scenarios or self._jobs.shows_clearly()):
                self._try_layouts()

    def judge(self) -> None:
        self._jobs.confirm_crashes()
        self._jobs.measure_bands()
        rounded = self._jobs.having("rounding")
        if self._request.exact and rounded and not repeats_its_bits(rounded[0].base.side):
            self._diff.exact = False
            self._diff.notes.append("BASE does not repeat its own bits, so a band decided")
        self._sum_up()

    def explain(self, narrowing: Narrowing) -> None:
        diff = self._diff
        differing = [job for job in diff.jobs if diff.counts(job) or job.outcome == "differs"]
        # Copies would show it by chance, and the wrong hunks be blamed.
        differing = [job for job in differing if job.note != STRAY]
        if not (differing and diff.counts(differing[0])):
            return
        causes = Causes(self._patch, self._reach, narrowing, exact=diff.exact)
        for cause in causes.find([self._jobs.pairs[job.name] for job in differing], differing[0]):
            diff.causes.append(cause)
            # A later cause may have been found on a job whose band had not been measured.
            if (job := self._jobs.results[cause.job]).outcome == "differs":
                self._jobs.results[cause.job] = dataclasses.replace(job, outcome=cause.outcome)
        diff.notes += causes.notes
        self._sum_up(causes.hunks)

    def _sum_up(self, culprits: Collection[Hunk] = ()) -> None:
        diff, lines = self._diff, self._lines()
        diff.jobs = self._jobs.worst_first()
        executed = {line.hunk for line in lines if line.state == "executed"}
        # A hunk that changed a job has had its effect, even where no line shows it.
        proven = set(culprits) - executed
        missed = [line for line in lines if line.state == "missed" and line.hunk not in proven]
        diff.changed_lines, diff.executed_lines = len(lines), len(lines) - len(missed)
        diff.tested = bool(executed)
        if not any(isinstance(pair.head.error, BrokenTarget) for pair in self._jobs.pairs.values()):
            inside = unexecuted(self._patch, missed, self._coverage(), self._tried, diff.device)
            diff.unexecuted = [*inside, *self._scripts]

    def _rounds(self, builtin: list[Candidate]) -> Iterator[list[Candidate]]:
        """Each round brings the features that no job has trained with so far."""
        for number in range(_ROUNDS_OF_SCENARIOS):
            left = [each for each in builtin if each.name not in self._started]
            trained = [each.job for each in self._jobs.trained()]
            chosen = left if self._request.every_job else with_every_feature(left, trained)
            self._diff.spared = len(left) - len(chosen)
            if not number and self._influence.on_import:
                self._check_imports(min(chosen, key=lambda each: each.cost))
            yield chosen
        yield self._mixer.covering([each.job for each in self._jobs.trained()])
        yield self._mixer.singly(self._jobs.trained())

    def _check_imports(self, first: Candidate) -> None:
        self._train([first], always=[first])
        pair, result = self._jobs.pairs[first.name], self._jobs.results.get(first.name)
        self._imports = pair.base.coverage, pair.head.coverage
        self._has_effects = result is None or result.outcome != "identical"

    def _train_until_settled(self, own: list[Candidate], rounds: Iterable[list[Candidate]]) -> bool:
        """Once the only hunk has changed a job, further jobs can add no verdict and no cause."""
        self._train(own, always=own)
        may_settle = len(self._patch.hunks) == 1 and not self._request.intents
        size = max(_FIRST_JOBS, self._base.room() // 2) if may_settle else sys.maxsize
        for jobs in rounds:
            waiting = sorted(jobs, key=lambda each: (each.job.precision != "fp32", each.cost))
            while waiting:
                self._train(waiting[:size])
                waiting, size = waiting[size:], 2 * size
                if may_settle and self._is_settled():
                    self._diff.notes.append("that settles it, so the other jobs were not tried")
                    return True
        return False

    def _is_settled(self) -> bool:
        executed = all(line.state != "missed" for line in self._lines())
        return executed and self._jobs.shows_clearly() and "changed" in self._jobs.steady_changes()

    def _train(self, candidates: Iterable[Candidate], always: Sequence[Candidate] = ()) -> None:
        """BASE's run shows whether the change can reach a job. Only then does HEAD train it."""
        new = []
        for candidate in candidates:
            if candidate in always or not {candidate.job.hash(), candidate.name} & self._started:
                self._started |= {candidate.job.hash(), candidate.name}
                new.append(candidate)

        def both(candidate: Candidate) -> tuple[Attempt, Attempt | None]:
            base = attempt(self._base, candidate.run, f"{candidate.name}: BASE")
            known = base.coverage.lines and not self._has_effects
            if candidate not in always and known and not self._influence.reaches(base.coverage):
                return base, None
            head = attempt(
                self._head.until(self._head_deadline), candidate.run, f"{candidate.name}: HEAD"
            )
            if head.failure and head.failure.error == HUNG and not base.failure:
                # Each of the other jobs could take its whole timeout to say the same.
                self._head_deadline = 0.0
            return base, head

        for candidate, (base, head) in zip(new, self._base.each(both, new), strict=True):
            self._note(candidate, base, head)

    def _note(self, candidate: Candidate, base: Attempt, head: Attempt | None) -> None:
        if head is None:
            renumbered = self._influence.carried_over(base.coverage, *self._imports)
            carry_over(base, self._head, renumbered)
            if not base.failure:
                self._diff.unaffected.append(candidate.name)
                self._jobs.seen.append((candidate, base.coverage, renumbered))
                return
        self._jobs.add(Pair(candidate, base, head or base))

    def _coverage(self) -> tuple[Coverage, Coverage]:
        return (
            Coverage.of_all(base for _, base, _ in self._jobs.seen),
            Coverage.of_all(head for _, _, head in self._jobs.seen),
        )

    def _lines(self) -> list[Line]:
        return self._reach.lines(*self._coverage())

    def _try_guards(self) -> None:
        left = self._request.tries
        for _ in range(_GUARD_ROUNDS):
            whole, seen = self._coverage(), sorted(self._jobs.seen, key=lambda job: job[0].cost)
            queues: dict[Line, list[Candidate]] = {}
            for line in islice(filter(self._worth_trying, self._lines()), _MOST_LINES_TRIED):
                side = int(bool(line.hunk.added))
                jobs = [(candidate, sides[side]) for candidate, *sides in seen]
                tries = list(self._trier.for_line(line, jobs, whole[side]))
                queues[line] = [each.candidate for each in tries if each.candidate]
                if reason := next((each.reason for each in tries if each.reason), None):
                    self._tried[line] = reason
            waiting = in_turn(list(queues.values()))
            chosen = [each for each in waiting if each.job.hash() not in self._started][:left]
            self._train(chosen)
            failed = {skipped.name: skipped.reason for skipped in self._diff.skipped}
            for line, queue in queues.items():
                if queue and all(candidate.name in failed for candidate in queue):
                    self._tried.setdefault(line, f"{queue[0].made_of} {failed[queue[0].name]}")
            if not chosen or not (left := left - len(chosen)):
                return

    def _try_spared(self, builtin: list[Candidate]) -> None:
        """A line may need two features in one job, such as a flag and padded data."""
        near = len(self._jobs.results) > 1 and not self._jobs.shows_clearly()
        if near and any(map(self._worth_trying, self._lines())):
            self._train(builtin)
            self._diff.spared = 0

    def _worth_trying(self, line: Line) -> bool:
        hopeless = line.reason or known_reason(self._patch, line, self._base.device)
        return line.state == "missed" and bool(line.default or not hopeless)

    def _try_layouts(self) -> None:
        executed = [line for line in self._lines() if line.state == "executed"]
        if not executed:
            return
        # The jobs that come farthest into the change.
        counts = [
            (candidate, sum(line.state == "executed" for line in self._reach.lines(base, head)))
            for candidate, base, head in self._jobs.seen
            if candidate.name in self._jobs.results
        ]
        most = max((count for _, count in counts), default=0)
        reaching = [candidate for candidate, count in counts if count == most]
        sound = self._mixer.levels_of(self._jobs.trained())
        mixes = self._trier.around(executed, reaching, sound)
        # Where few jobs reach the lines, most levels have not met them, and there is time left.
        rare = 3 * len(reaching) < len(self._jobs.seen)
        self._train(islice(mixes, self._request.tries * (2 if rare else 1) // 3))


def _options(base: Session, head: Session) -> list[list[Option]]:
    """Empty for a target that is broken, which its jobs will show."""

    def read(session: Session) -> list[Option]:
        try:
            return options_of(session, {LINES_VARIABLE: "1"})
        except BrokenTarget:
            return []

    return base.each(read, (base, head))
