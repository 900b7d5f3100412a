"""The truth table of MXFP8 parameter gather."""

from lossgap.properties.invariants import Breaches


def unsafe_gather_is_refused(
    recipe: str, gather: bool, reuse: bool, fsdp: bool, overlap: bool, refusal: str | None
) -> Breaches:
    unsafe = recipe == "mxfp8" and gather and reuse and not fsdp and not overlap
    if unsafe and "overlap_param_gather" not in (refusal or ""):
        yield 0, f"MXFP8 gather through the gradients without overlap: {refusal or 'accepted'}"


def other_rows_are_unaffected(
    recipe: str, gather: bool, reuse: bool, fsdp: bool, overlap: bool, refusal: str | None
) -> Breaches:
    # An older rule already refuses to gather MXFP8 weights without reusing the gradient buffer.
    staged = recipe == "mxfp8" and gather and not fsdp
    if not (staged and reuse and not overlap) and bool(refusal) != (staged and not reuse):
        yield 0, f"{recipe=}, {gather=}, {reuse=}, {fsdp=}, {overlap=}: {refusal or 'accepted'}"
