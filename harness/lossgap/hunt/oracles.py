"""The two jobs that judge a case, for each way of knowing the right answer."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from lossgap.errors import BadInput
from lossgap.families.planning import plan_of
from lossgap.hunt.factors import Condition
from lossgap.hunt.space import Case, Space
from lossgap.jobs.schema import Job
from lossgap.jobs.variations import matching
from lossgap.verdicts.tensors.demands import Demands

Oracle = Literal["layout", "transformers"]

# With these, work runs on other streams or threads.
_CONCURRENT = "*overlap* *offload* *fsdp* delay-wgrad-compute cuda-graph-impl"


def jobs_for(space: Space, case: Case, oracle: Oracle) -> tuple[Job, Job] | None:
    if oracle == "layout":
        return space.jobs(case)
    job = _first_step(space.job(part_for_transformers(space, case)))
    return (job, replace(job, engine="transformers")) if _can_express(job) else None


def part_for_transformers(space: Space, case: Case, unlike: Sequence[Condition] = ()) -> Case:
    """The case's reference, less the levels that it cannot express, or that are known to differ.

    That has the variations on which the result rightly depends, so they meet their formula.
    """
    reference, part = case - space.varied(case), Case()
    for level in space.ordered(reference):
        grown = space.supplied_from(reference, {*part, level})
        known = any(space.applies(each, grown) for each in unlike)
        if not known and _can_express(_first_step(space.job(grown))):
            part = grown
    return part


def demands_of(job: Job) -> Demands:
    """A race can stay within the noise, so a job that may have one is replayed."""
    concurrent = any(job.flags[name] for name in matching(job.flags, _CONCURRENT))
    promised = job.flags.get("deterministic-mode", True)
    return Demands(invariants={"replay": True} if concurrent and promised else {})


def _first_step(job: Job) -> Job:
    # A fixed limit has no room for the rounding noise that Adam blows up in a tiny gradient.
    # Nor has it for a fused Adam, which takes 1 - 0.999 in fp32 and is then off by 1.3e-5.
    return replace(job, steps=1, flags=job.flags | {"adam-eps": 1e-2, "adam-beta2": 0.95})


def _can_express(job: Job) -> bool:
    try:
        plan_of(job)
    except BadInput:
        return False
    return not job.resume
