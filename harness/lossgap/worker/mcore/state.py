"""Fingerprints of a model's gradients, optimizer state, parameters and buffers."""

import functools
import math
from typing import Any

import torch

from lossgap.errors import LossgapError
from lossgap.traces.schema import INITIAL, USED, ZEROS
from lossgap.worker.mcore import fsdp, optimizers
from lossgap.worker.mcore.layout import place_tensors
from lossgap.worker.mcore.optimizers import Share
from lossgap.worker.record.fingerprints import Axis, Collector
from lossgap.worker.record.pieces import Piece, Placed


class ModelState:
    def __init__(self, chunks: list[Any], optimizer: Any) -> None:
        placed = [place_tensors(chunk) for chunk in chunks]
        self.parameters = [parameter for parameters, _ in placed for parameter in parameters]
        self._buffers = [buffer for _, buffers in placed for buffer in buffers]
        self._optimizers = list(optimizers.leaves_of(optimizer))
        self.sharded = any(fsdp.is_sharded(placed.tensor) for placed in self.parameters)
        self._gathers_late = self.sharded or any(map(optimizers.gathers_late, self._optimizers))
        config = getattr(optimizer, "config", None)
        self.counts_zeros: bool = getattr(config, "log_num_zeros_in_grad", False)
        self._dtype = chunks[0].config.params_dtype

    def shares(self) -> list[Share]:
        return list(optimizers.shares_of(self.parameters, self._optimizers))

    @torch.no_grad()
    def add_gradients(self, collector: Collector) -> None:
        for share in self.shares():
            if (gradient := share.gradient()) is not None:
                _add(collector, "grad/{}", share.placed, gradient, share.owned)

    @torch.no_grad()
    def add_zeros(self, collector: Collector) -> None:
        for share in self.shares():
            if (gradient := share.gradient()) is not None:
                _add(collector, f"{ZEROS}/{{}}", share.placed, gradient == 0, share.owned)

    @torch.no_grad()
    def add_state(self, collector: Collector, prefix: str = "") -> None:
        shares = {id(share.placed): share for share in self.shares()}
        for placed in self.parameters:
            if share := shares.get(id(placed)):
                state = _state_of(share)
                for name, moment in share.moments(state).items():
                    _add(collector, f"{prefix}optimizer/{{}}.{name}", placed, moment, share.owned)
            if share and share.gathered_late:
                # Beside bf16 weights, an optimizer may keep just the master's other 16 bits.
                master = state["param"] if state["param"].is_floating_point() else share.weights()
                weights = master.to(self._dtype_of(placed.tensor))
                _add(collector, f"{prefix}param/{{}}", placed, weights, share.owned)
            elif (share and share.owned) or not self._gathers_late:
                _add(collector, f"{prefix}param/{{}}", placed, placed.tensor, None)
        for placed in self._buffers:
            _add(collector, f"{prefix}buffer/{{}}", placed, placed.tensor, None)

    @torch.no_grad()
    def add_snapshot(self, collector: Collector, moment: str) -> None:
        """All that a checkpoint has to keep."""
        self.add_state(collector, f"{moment}/")
        for share in self.shares():
            if not share.hidden_master():
                naming = f"{moment}/optimizer/{{}}.master"
                _add(collector, naming, share.placed, share.master, share.owned)

    @torch.no_grad()
    def add_used_weights(self, collector: Collector) -> None:
        """Where the weights are gathered late, their copies can be compared only before a step."""
        for placed in self.parameters if self._gathers_late and not self.sharded else ():
            # MXFP8 weights may share their memory with the gradients.
            if optimizers.is_plain(placed.tensor):
                _add(collector, f"{USED}/param/{{}}", placed, placed.tensor, None)

    def required(self) -> list[str]:
        """What must be in the trace for it to say anything about this rank's parameters."""
        stateless = self._optimizers and all(map(optimizers.is_stateless, self._optimizers))
        kinds = ("grad",) if stateless else ("grad", "optimizer")
        trained = (placed for placed in self.parameters if placed.tensor.requires_grad)
        names = {piece.name for placed in trained for piece in placed.pieces}
        return [f"{kind}/{name}" for name in sorted(names) for kind in kinds]

    def _dtype_of(self, parameter: Any) -> Any:
        """Between steps, FSDP may show the master weights in place of the model's."""
        own = not self.sharded or getattr(parameter, "keep_in_fp32", False)
        return parameter.dtype if own else self._dtype


@torch.no_grad()
def add_initial(collector: Collector, parameters: list[Placed]) -> None:
    for placed in parameters:
        weights = placed.tensor
        if optimizers.is_plain(weights):
            # What Megatron leaves unset is NaN in deterministic mode: `initialised` reports it.
            weights = weights.nan_to_num(0.0, 0.0, 0.0)
        _add(collector, f"{INITIAL}/{{}}", placed, weights, None)


def _state_of(share: Share) -> dict[str, Any]:
    return share.whole_state()


@functools.cache
def _axes(piece: Piece) -> tuple[Axis, Axis]:
    rows, columns = piece.rows_and_columns(torch.cuda.current_device())
    return Axis(rows, "rows"), Axis(columns, "columns")


def _add(
    collector: Collector, naming: str, placed: Placed, tensor: Any, owned: slice | None
) -> None:
    """With `owned`, `tensor` is that slice of the flattened local tensor; the rest counts as 0."""
    if not optimizers.is_plain(tensor):
        kind = type(tensor)
        wraps = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if wraps and kind.dequantize is torch.Tensor.dequantize:
            raise LossgapError(
                f"lossgap cannot fingerprint {naming.format(placed.pieces[0].name)}, which is a "
                f"{kind.__name__}. To judge by the metrics alone, set tensors_every to 0"
            )
        tensor = tensor.dequantize()
    # An offloaded optimizer keeps its state on the CPU.
    local = (tensor if tensor.is_cuda else tensor.to(torch.cuda.current_device())).contiguous()
    if owned:
        padding = (owned.start, sum(math.prod(piece.size) for piece in placed.pieces) - owned.stop)
        local = torch.nn.functional.pad(local.view(-1), padding)
    for piece in placed.pieces:
        collector.add(
            naming.format(piece.name),
            piece.within(local),
            _axes(piece),
            shape=piece.shape,
            # The last number of a copy is its data-parallel rank, over which slices add up.
            copy=piece.copy[:-1] if owned else piece.copy,
            part=f"{piece.offset}{owned or ''}",
        )
