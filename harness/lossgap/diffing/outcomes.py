"""What is new in HEAD's run of a job."""

import dataclasses
import math
import uuid
from dataclasses import dataclass

from msgspec.structs import replace

from lossgap.differential.judging import Policy, Side, judge, repeats_its_bits
from lossgap.diffing.attempts import Attempt, attempt
from lossgap.diffing.candidates import Candidate
from lossgap.diffing.results import JobResult, Outcome, Skipped
from lossgap.launch.session import OutOfTime
from lossgap.traces.schema import Trace, kind_of
from lossgap.verdicts.model import Comparison, Verdict
from lossgap.verdicts.tensors.comparing import compare_traces
from lossgap.verdicts.tensors.distances import pairs
from lossgap.verdicts.tensors.invariants import Audit, audit, with_audit
from lossgap.verdicts.tensors.noise import BrokenReference


@dataclass(frozen=True)
class Pair:
    candidate: Candidate
    base: Attempt
    head: Attempt
    # BASE's own run, where `base` is that of a copy with some hunks.
    untouched: Attempt | None = None

    @property
    def original(self) -> Attempt:
        return self.untouched or self.base

    @property
    def distance(self) -> float:
        both = pairs(self.head.trace, self.base.trace)
        return max((pair.distance for pair in both if pair.distance < math.inf), default=0.0)

    def result(self, outcome: Outcome, comparison: Comparison, note: str = "") -> JobResult:
        return JobResult(
            name=self.candidate.name,
            outcome=outcome,
            comparison=comparison,
            job=self.candidate.job,
            made_of=self.candidate.made_of,
            note=note,
            base=self.base.trace,
            head=self.head.trace,
        )

    def checked(self) -> "Pair":
        """With all the invariants, which a job that keeps its bits has no need of."""
        run = dataclasses.replace(self.candidate.run, checks=True)
        base, head = self.base.side.session.each(
            lambda side: attempt(side.session, run, f"{side.label}: invariants"),
            (self.base.side, self.head.side),
        )
        return (
            self
            if base.failure or head.failure
            else Pair(self.candidate, base, head, self.original)
        )

    def again(self) -> "Pair":
        """In new processes, and with nothing from the store."""
        mark, run = uuid.uuid4().hex, self.candidate.run
        base, head = self.base.side.session.each(
            lambda side: attempt(side.session.again(mark), run, f"{side.label}: again"),
            (self.base.side, self.head.side),
        )
        return Pair(self.candidate, base, head)


def by_bits(pair: Pair) -> JobResult | Skipped:
    """Runs nothing, so a job that only `differs` is yet to be held against its band."""
    base, head, name = pair.base, pair.head, pair.candidate.name
    if base.failure:
        if head.failure or base.is_lossgaps_fault or base.failure.error == "CannotRun":
            where = "both targets" if head.failure else "BASE"
            return Skipped(name=name, reason=f"fails on {where}: {_first_line(base)}")
        if "has no flag" in base.failure.message:
            return Skipped(name=name, reason=f"only HEAD can run it; on BASE, {_first_line(base)}")
        return pair.result("mended", _crash(base, "BASE"))
    if isinstance(head.error, OutOfTime):
        return Skipped(name=name, reason="another job hangs on HEAD")
    if head.is_lossgaps_fault:
        return Skipped(name=name, reason=f"on HEAD: {head.error}", unjudged=True)
    if head.failure:
        return pair.result("crashed", _crash(head, "HEAD"))
    found, expected, note = _common_buffers(head.trace, base.trace)
    bits = compare_traces(found, expected, exact=True)
    if bits.verdict is Verdict.IDENTICAL:
        return _by_invariants(pair, bits) or pair.result("identical", bits, note)
    lone = any(p.found is None or p.expected is None for p in pairs(found, expected))
    if lone or bits.verdict is Verdict.NOT_COMPARABLE:
        return pair.result("changed", _as_divergence(bits))
    if bits.verdict is Verdict.DIVERGED:
        return pair.result("differs", bits, note)
    return Skipped(name=name, reason=bits.reason)


def by_band(pair: Pair, *, measured: bool) -> JobResult | Skipped:
    """Unless `measured`, fixed limits may pass the job. What they do not pass is measured."""
    try:
        return _by_band(pair, measured)
    except BrokenReference as error:
        # Where BASE has a race, HEAD's other bits say nothing. Otherwise they are HEAD's doing.
        name, steady = pair.candidate.name, repeats_its_bits(pair.original.side)
        reason = f"on BASE, {error}" if steady else f"BASE does not repeat itself, and {error}"
        return Skipped(name=name, reason=reason, unjudged=steady)


def _by_band(pair: Pair, measured: bool) -> JobResult:
    if not measured and _holds(pair, screened := _judged(pair, False)):
        return _by_invariants(pair, screened) or pair.result("rounding", screened)
    comparison = _judged(pair := pair.checked(), True)
    if _holds(pair, comparison):
        return _by_invariants(pair, comparison) or pair.result("rounding", comparison)
    if (comparison.first_tensor or "").startswith("routing/"):
        # Rounding can tip a near-tie between two experts, but only on one seed.
        job = replace(pair.candidate.job, seed=pair.candidate.job.seed + 1)
        head, base = (each.side.varied("other seed", job=job) for each in (pair.head, pair.base))
        if (other := judge(head, base).comparison).verdict is Verdict.WITHIN_NOISE:
            return pair.result("rounding", other, "one seed sends a token to another expert")
    if (fault := _fault(pair.base.trace)) and not _fault(pair.head.trace):
        return pair.result("mended", comparison, f"only on BASE, {fault}")
    return pair.result("changed", comparison)


def _by_invariants(pair: Pair, agreeing: Comparison) -> JobResult | None:
    """Two runs may agree in their values, while only one of them keeps an invariant."""
    base, head = audit(pair.base.trace).breaches, audit(pair.head.trace).breaches
    if new := {name: breach for name, breach in head.items() if name not in base}:
        return pair.result("changed", with_audit(agreeing, Audit(breaches=new)))
    if gone := {name: breach for name, breach in base.items() if name not in head}:
        comparison = with_audit(agreeing, Audit(breaches=gone), "BASE")
        return pair.result("mended", comparison, f"only on BASE, {_fault(pair.base.trace)}")
    return None


def _fault(trace: Trace) -> str:
    if broken := trace.first_nonfinite():
        return f"{broken[1]} is NaN or infinite"
    breaches = audit(trace).breaches.values()
    return next((f"{each.name} breaks the invariant '{each.invariant}'" for each in breaches), "")


def against_reference(pair: Pair, result: JobResult) -> JobResult:
    """A changed job may have come to agree with its reference, or have ceased to."""
    reference = pair.candidate.reference
    if reference is None:
        return result
    policy = Policy(exact=pair.candidate.exact, screening=True)

    def agrees(side: Side) -> bool | None:
        run = dataclasses.replace(side.run, job=reference, initial=False)
        other = attempt(side.session, run, side.label)
        return None if other.failure else judge(side, other.side, policy).comparison.verdict.holds

    match pair.base.side.session.each(agrees, (pair.base.side, pair.head.side)):
        case [False, True]:
            note = "it agrees with its reference on HEAD, and did not on BASE"
            return dataclasses.replace(result, outcome="mended", note=note)
        case [True, False]:
            return dataclasses.replace(result, note="it no longer agrees with its reference")
    return result


def _judged(pair: Pair, measured: bool) -> Comparison:
    healthy = pair.base if pair.original.failure else pair.original
    policy = Policy(screening=not measured, healthy=lambda: healthy.side)
    return judge(pair.head.side, pair.base.side, policy).comparison


def _holds(pair: Pair, comparison: Comparison) -> bool:
    if comparison.verdict is not Verdict.INCONCLUSIVE:
        return comparison.verdict.holds
    # Only a buffer that one side lacks may be what it could not compare.
    return " lacks buffer/" in comparison.reason and not pair.head.trace.first_nonfinite()


def _common_buffers(head: Trace, base: Trace) -> tuple[Trace, Trace, str]:
    """A buffer that comes or goes is no change to training, unless something else shows it."""
    lone = (p.name for p in pairs(head, base) if p.found is None or p.expected is None)
    if not (names := {name for name in lone if kind_of(name) == "buffer"}):
        return head, base, ""

    def without(trace: Trace) -> Trace:
        kept = ({n: t for n, t in step.tensors.items() if n not in names} for step in trace.steps)
        steps = [replace(step, tensors=each) for step, each in zip(trace.steps, kept, strict=True)]
        return replace(trace, steps=steps)

    return without(head), without(base), f"only one target has {min(names)}"


def _as_divergence(bits: Comparison) -> Comparison:
    reason = bits.reason.replace("the run", "HEAD").replace("the reference", "BASE")
    return replace(bits, verdict=Verdict.DIVERGED, reason=reason)


def _crash(failed: Attempt, side: str) -> Comparison:
    reason = f"{side} crashed after {len(failed.trace.steps)} steps" if not failed.error else ""
    return Comparison(
        verdict=Verdict.CRASHED, steps_compared=0, failure=failed.failure, reason=reason
    )


def _first_line(failed: Attempt) -> str:
    assert failed.failure
    text = failed.failure.message.partition("\n")[0]
    return text if failed.error else f"{failed.failure.error}: {text}"
