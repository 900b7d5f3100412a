"""Makes a rank's checks at the right moments of each step."""

from typing import Any

import torch

from lossgap.traces.shards import RankStep
from lossgap.worker.invariants import asked
from lossgap.worker.invariants.tally import Tally
from lossgap.worker.invariants.updates import Update
from lossgap.worker.mcore.state import ModelState


class Checker:
    """`args` are Megatron's flags; a loop that is not Megatron's has none.

    Unless `thorough`, it notes only what the checks on the fingerprints need.
    """

    def __init__(
        self,
        state: ModelState,
        args: Any = None,
        tally: Tally | None = None,
        *,
        thorough: bool = True,
    ) -> None:
        self._state, self._args, self._thorough = state, args, thorough
        self.tally = tally or Tally()
        # The samples that the schedule has behind it.
        self.scheduled: int | None = None
        self._update: Update | None = None
        self._loss_scale: Any = 1.0
        self._clip = 0.0

    @torch.no_grad()
    def before_update(self) -> None:
        shares = self._state.shares()
        self._update = Update(shares if self._thorough else [], self.tally)
        if shares and (config := shares[0].config):
            self._loss_scale = shares[0].optimizer.get_loss_scale().clone()
            self._clip = (self._args or config).clip_grad
        if any(share.clipped_apart for share in shares):
            self.tally.skip("norm", "some parameters have a norm of their own")
        if self._args and self._thorough:
            asked.check_hyperparameters(self._args, shares, self.scheduled or 0, self.tally)
        elif not self._args:
            for invariant in ("hyperparameters", "dtypes"):
                self.tally.skip(invariant, "the loop is not Megatron's, and has no flags")

    @torch.no_grad()
    def after_update(self) -> None:
        if self._update:
            self._update.stepped()
        if self._args and self._thorough:
            asked.check_state_dtypes(self._args, self._state.shares(), self.tally)

    def end_step(self, note: RankStep, result: Any) -> None:
        """`result` is what the optimizer's step returned; torch's optimizers return nothing."""
        if update := self._update:
            applied, norm, zeros = result[:3] if isinstance(result, tuple) else (True, None, None)
            note.loss_scale = float(self._loss_scale)
            if applied and zeros is not None and self._state.counts_zeros:
                note.zeros = int(zeros)
            update.judge(
                applied=bool(applied),
                norm=None if norm is None else float(norm),
                clip=self._clip,
                loss_scale=note.loss_scale,
            )
            if not norm and not self._clip and self._state.shares():
                self.tally.skip("norm", "no gradient norm is logged")
            names = {piece.name for placed in self._state.parameters for piece in placed.pieces}
            note.idle = sorted(name for name in names if asked.is_idle(self._args, name))
        self._update, note.checks = None, self.tally.take()
