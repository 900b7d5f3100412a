"""`checkpoint_args`: a job that loads a checkpoint is told nothing about its model."""

from msgspec.structs import replace

from lossgap.families.structure import STRUCTURAL
from lossgap.jobs.schema import Job
from lossgap.jobs.variations import matching

# What decides the function that the weights compute. This is not read off Megatron's own list.
_MODEL = " ".join(STRUCTURAL.keys() - {"no-bias-gelu-fusion"}) + (
    """ squared-relu rotary-interleaved qk-l2-norm moe-router-enable-expert-bias moe-latent-size
    mtp-num-layers mtp-use-repeated-layer hybrid-layer-pattern mamba-*-dim mamba-num-*"""
)


def with_checkpoint_args(job: Job) -> Job:
    if not (job.checkpoint_args and job.flags.keys() & {"load", "pretrained-checkpoint"}):
        return job
    model = matching(job.flags, _MODEL)
    flags = {name: value for name, value in job.flags.items() if name not in model}
    return replace(job, flags=flags | {"use-checkpoint-args": True})
