"""What a scenario, a fix or a property may need of the machine."""

from typing import Literal

Need = Literal[
    "cuda",
    "transformer-engine",
    "fp8",
    # For MXFP8, so not the workstation GPUs of that name.
    "blackwell",
    # Transformer Engine's deterministic attention: for packed rows with gaps between documents,
    # and for context parallelism.
    "thd-attention",
    "cp-attention",
    "megatron-bridge",
    "emerging-optimizers",
    "flash-linear-attention",
    "mamba-ssm",
]

# The needs that are packages of that name, and how each is had.
PACKAGES = {
    "megatron-bridge": "Megatron-Bridge, which the 'bridge' extra installs",
    "emerging-optimizers": "the package emerging-optimizers",
    "flash-linear-attention": "the package flash-linear-attention",
    "mamba-ssm": "the package mamba-ssm",
}
