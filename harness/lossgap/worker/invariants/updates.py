"""Around one optimizer step: the weights move, by the optimizer's rule, and are cast."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from lossgap.worker.invariants import rules
from lossgap.worker.invariants.rules import Array, Expected, Settings
from lossgap.worker.invariants.tally import Tally
from lossgap.worker.mcore.optimizers import Share

# Of a larger tensor, evenly spaced elements stand for all. That bounds the memory and the time.
_MOST_ELEMENTS = 2**15
_GROUPS_IN_A_COPY = 64
_RULES: dict[str, Callable[..., Iterator[Expected]]] = {
    **dict.fromkeys(("torch.Adam", "torch.AdamW"), rules.adam),
    **dict.fromkeys(("transformer_engine.FusedAdam", "apex.FusedAdam"), rules.adam),
    **dict.fromkeys(("torch.SGD", "transformer_engine.FusedSGD", "apex.FusedSGD"), rules.sgd),
}
_VARIANTS = ("amsgrad", "maximize", "nesterov", "dampening")
_STEP_OPTIONS = ("dsa_indexer_clip_grad", "embedding_min_norm")
# What Megatron adds to the norm before it divides by it.
_CLIP_EPS = 1e-6


@dataclass
class _Watched:
    share: Share
    group: dict[str, Any]
    before: dict[str, Any]
    after: dict[str, Any] = field(default_factory=dict)


class Update:
    """Create it just before the step. It waits for the device only in `judge`: see `Collector`."""

    def __init__(self, shares: Iterable[Share], tally: Tally) -> None:
        self._tally = tally
        self._watched: list[_Watched] = []
        self._casts: list[tuple[str, Any, Any]] = []
        for share in shares:
            if why := share.hidden_master():
                for invariant in ("moves", "update", "cast"):
                    tally.skip(invariant, why)
            elif (gradient := share.stepped_gradient()) is not None:
                before = _state(share) | {"gradient": _sample(gradient)}
                # Under an optimizer's CUDA graph the rate is a tensor, which changes in place.
                group = {k: v.clone() if torch.is_tensor(v) else v for k, v in share.group.items()}
                self._watched.append(_Watched(share, group, before))
                # QK clipping scales a weight and its master apart, between the steps.
                if not getattr(getattr(share.placed.module, "config", None), "qk_clip", False):
                    self._note_cast(share)

    def stepped(self) -> None:
        for watched in self._watched:
            watched.after = _state(watched.share)
            if not watched.share.gathered_late:
                self._note_cast(watched.share)

    def judge(self, *, applied: bool, norm: float | None, clip: float, loss_scale: float) -> None:
        samples = [{"weights": weights, "cast": cast} for _, weights, cast in self._casts]
        for (name, _, cast), pair in zip(self._casts, _on_host(samples), strict=True):
            wrong = int(((pair["weights"] != pair["cast"]) & ~np.isnan(pair["cast"])).sum())
            note = f"{wrong} of {len(cast)} weights are not their master weight in {cast.dtype}"
            self._tally.measured("cast", f"param/{name}", wrong / len(cast), 0.0, note)
        if norm is not None and not math.isfinite(norm):
            return
        factor = (min(1.0, clip / (norm + _CLIP_EPS)) if norm and clip > 0 else 1.0) / loss_scale
        states = _on_host([state for each in self._watched for state in (each.before, each.after)])
        for watched in self._watched:
            before, after = next(states), next(states)
            gradient = before.pop("gradient") * factor
            if not applied:
                same = np.array_equal(before["weight"], after["weight"], equal_nan=True)
                note = "it changed in a step that the optimizer reported as skipped"
                self._tally.require("update", f"param/{watched.share.name}", same, note)
            elif all(np.isfinite(values).all() for values in (gradient, *before.values())):
                self._judge_movement(watched, gradient, before["weight"], after["weight"])
                self._judge_rule(watched, gradient, before, after)

    def _note_cast(self, share: Share) -> None:
        if why := share.hidden_weights():
            self._tally.skip("cast", why)
        elif share.master.dtype != (weights := share.weights()).dtype:
            self._casts.append(
                (share.name, _sample(weights), _sample(share.master).to(weights.dtype))
            )

    def _judge_movement(self, watched: _Watched, gradient: Array, old: Array, new: Array) -> None:
        # Plain SGD takes the smallest steps. Where even those would show, something must move.
        step = float(watched.group["lr"]) * np.minimum(abs(gradient), 1.0)
        if (step > 8 * torch.finfo(watched.share.master.dtype).eps * abs(old) + 1e-20).any():
            note = "it has a gradient and a learning rate, and did not move"
            self._tally.require("moves", f"param/{watched.share.name}", (old != new).any(), note)

    def _judge_rule(
        self, watched: _Watched, gradient: Array, before: dict[str, Array], after: dict[str, Array]
    ) -> None:
        share, name = watched.share, watched.share.name
        if why := _unknown_rule(share):
            return self._tally.skip("update", why)
        for due in _RULES[share.kind](gradient, before, after, _settings(share, watched.group)):
            what = f"param/{name}" if due.name == "weight" else f"optimizer/{name}.{due.name}"
            if due.name not in after:
                return self._tally.require("update", what, False, "the optimizer never made it")
            gaps = abs(after[due.name] - due.value)
            at = int(np.argmax(gaps / due.allowed))
            size = max(due.size[at], due.allowed[at])
            old = before[due.name][at] if due.name in before else 0.0
            note = (
                f"an element went from {old:.9g} to {after[due.name][at]:.9g}; "
                f"{share.kind} on the run's own gradient gives {due.value[at]:.9g}"
            )
            self._tally.measured("update", what, gaps[at] / size, due.allowed[at] / size, note)


def _unknown_rule(share: Share) -> str | None:
    if share.kind not in _RULES:
        return f"lossgap does not know the rule of {share.kind}"
    options = [name for name in _VARIANTS if share.group.get(name)]
    options += [name for name in _STEP_OPTIONS if getattr(share.config, name, None) is not None]
    if not share.group.get("bias_correction", True):
        options.append("bias_correction=False")
    if options:
        return f"lossgap does not know the rule of {share.kind} with {options[0]}"
    if share.master.element_size() < 4:
        return f"the optimizer computes in {share.master.dtype}"
    return "some parameters are clipped by a norm of their own" if share.clipped_apart else None


def _settings(share: Share, group: dict[str, Any]) -> Settings:
    lr, decay = float(group["lr"]), float(group["weight_decay"])
    if "betas" not in group:
        return Settings(lr=lr, weight_decay=decay, momentum=group["momentum"])
    own = share.kind == "torch.AdamW" or group.get("decoupled_weight_decay", False)
    own = getattr(share.inner, "adam_w_mode", own)
    counted = share.state if share.kind.startswith("torch.") else share.group
    return Settings(
        lr=lr,
        weight_decay=decay,
        decoupled=bool(getattr(share.config, "decoupled_weight_decay", own)),
        betas=(float(group["betas"][0]), float(group["betas"][1])),
        eps=group["eps"],
        count=int(counted.get("step", 1)),
    )


def _state(share: Share) -> dict[str, Any]:
    moments = share.moments() if share.kind in _RULES else {}
    return {name: _sample(tensor) for name, tensor in (moments | {"weight": share.master}).items()}


def _sample(tensor: Any) -> Any:
    flat = tensor.detach().reshape(-1)
    # An odd stride visits every column of the usual widths.
    return flat[:: -(-len(flat) // _MOST_ELEMENTS) | 1].clone()


def _on_host(groups: list[dict[str, Any]]) -> Iterator[dict[str, Array]]:
    """In few copies: on a shared GPU, each waits for the time slices of all other ranks."""
    for start in range(0, len(groups), _GROUPS_IN_A_COPY):
        some = groups[start : start + _GROUPS_IN_A_COPY]
        samples = [sample for group in some for sample in group.values()]
        # An offloaded optimizer has some of them on the CPU already.
        device = next((sample.device for sample in samples if sample.is_cuda), "cpu")
        joined = torch.cat([sample.to(device, torch.float64) for sample in samples]).cpu()
        rows = iter(joined.split([len(sample) for sample in samples]))
        yield from ({name: next(rows).numpy() for name in group} for group in some)
