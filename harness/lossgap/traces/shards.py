"""What each rank writes down during a job, and how those notes add up to whole tensors.

Ranks never talk to each other about fingerprints: that could hide a race, and a crash would
lose the steps before it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lossgap.traces.schema import (
    ALL_KINDS,
    GRAD_NORM,
    LOSS,
    SNAPSHOTS,
    Check,
    Fingerprint,
    Step,
    kind_of,
)

_DIGEST_MODULUS = 2**64


class Shard(Struct, array_like=True):
    """Sums over the part of a tensor that one rank holds. The parts of one copy add up."""

    name: str
    copy: list[int]
    part: str
    shape: list[int]
    digest: int
    squares: float
    nonfinite: int
    sketch: list[float]
    values: list[float] | None = None


class RankStep(Struct):
    step: int
    samples: int | None = None
    metrics: dict[str, float] = {}
    shards: list[Shard] = []
    # For a loss that the ranks have not averaged among themselves: this rank's sum and count.
    loss: tuple[float, float] | None = None
    # Noted once: what some rank has to fingerprint, for this one's parameters.
    required: list[str] = []
    checks: dict[str, Check] = {}
    loss_scale: float = 1.0
    idle: list[str] = []
    zeros: int | None = None


def notes_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.steps"


def append_note(path: Path, note: RankStep) -> None:
    # MessagePack keeps NaN and every bit of a float; hex keeps one note to a line.
    with path.open("a") as file:
        file.write(msgspec.msgpack.encode(note).hex() + "\n")


def read_notes(path: Path) -> Iterator[RankStep]:
    if path.exists():
        with path.open() as file:
            for line in file:
                if line.endswith("\n"):
                    yield msgspec.msgpack.decode(bytes.fromhex(line), type=RankStep)


def merge_ranks(folder: Path, ranks: int) -> tuple[list[Step], str | None]:
    """The steps that every rank finished, and why they are blind to a parameter if they are."""
    notes: dict[int, list[tuple[int, RankStep]]] = defaultdict(list)
    required: set[str] = set()
    for rank in range(ranks):
        for note in read_notes(notes_file(folder, rank)):
            notes[note.step].append((rank, note))
            required.update(note.required)
    steps = [
        _merge_step(number, notes[number])
        for number in sorted(notes)
        if len({rank for rank, _ in notes[number]}) == ranks
    ]
    return steps, _unrecorded(required, [step for step in steps if step.tensors])


def _unrecorded(required: set[str], steps: list[Step]) -> str | None:
    seen = {name for step in steps for name in step.tensors}
    # The name of an optimizer's tensor ends with that of its moment.
    seen |= {name.rpartition(".")[0] for name in seen if kind_of(name) == "optimizer"}
    if not any(math.isfinite(step.metrics.get(GRAD_NORM, 0)) for step in steps):
        # A step that overflows is skipped, and an optimizer makes its state in its first update.
        required = {name for name in required if kind_of(name) != "optimizer"}
    if not (missing := sorted(required - seen)):
        return None
    more = f", nor {len(missing) - 1} more" if missing[1:] else ""
    return (
        f"no rank recorded {missing[0]}{more}. Either no optimizer updates that parameter, or "
        "lossgap does not know its optimizer. To judge by the metrics alone, set tensors_every to 0"
    )


def _merge_step(number: int, notes: list[tuple[int, RankStep]]) -> Step:
    metrics: dict[str, float] = {}
    held: dict[str, list[tuple[int, Shard]]] = defaultdict(list)
    for rank, note in notes:
        metrics = note.metrics | metrics
        for shard in note.shards:
            held[shard.name].append((rank, shard))
    losses = [note.loss for _, note in notes if note.loss]
    if count := sum(count for _, count in losses):
        metrics = {LOSS: sum(total for total, _ in losses) / count} | metrics
    snapshots = {name: _merge_tensor(held[name]) for name in held if kind_of(name) in SNAPSHOTS}
    compared = _causal_order(name for name in held if name not in snapshots)
    return Step(
        step=number,
        samples=notes[0][1].samples,
        metrics=metrics,
        tensors={name: _merge_tensor(held[name]) for name in compared},
        checks=_merge_checks(notes),
        snapshots=snapshots,
        loss_scale=next((note.loss_scale for _, note in notes if note.loss_scale != 1), 1.0),
        idle=sorted({name for _, note in notes for name in note.idle}),
        zeros=next((note.zeros for _, note in notes[::-1] if note.zeros is not None), None),
    )


def _merge_checks(notes: list[tuple[int, RankStep]]) -> dict[str, Check]:
    merged: dict[str, Check] = {}
    for rank, note in notes:
        for invariant, check in note.checks.items():
            known = merged.get(invariant, Check())
            first = replace(check, rank=rank) if check.broken and not known.broken else known
            merged[invariant] = replace(
                first, count=known.count + check.count, unchecked=known.unchecked or check.unchecked
            )
    return merged


def _causal_order(names: Iterable[str]) -> list[str]:
    """Forward tensors by depth, gradients against it, and then the state that they update."""
    stages: dict[int, list[str]] = defaultdict(list)
    for name in names:
        kind = kind_of(name)
        stages[ALL_KINDS.index("activation" if kind == "routing" else kind)].append(name)
    stages[ALL_KINDS.index("grad")].reverse()
    return [name for stage in sorted(stages) for name in stages[stage]]


def _merge_tensor(held: list[tuple[int, Shard]]) -> Fingerprint:
    copies: dict[tuple[int, ...], dict[str, Shard]] = defaultdict(dict)
    shares: dict[int, int] = defaultdict(int)
    for rank, shard in held:
        copies[tuple(shard.copy)].setdefault(shard.part, shard)
        shares[rank] += shard.digest
    digests = {
        copy: sum(shard.digest for shard in parts.values()) % _DIGEST_MODULUS
        for copy, parts in copies.items()
    }
    main = min(copies)
    parts = list(copies[main].values())
    strays = {rank for rank, shard in held if digests[tuple(shard.copy)] != digests[main]}
    return Fingerprint(
        shape=parts[0].shape,
        digest=f"{digests[main]:016x}",
        norm=_rounded(math.sqrt(math.fsum(shard.squares for shard in parts))),
        sketch=[_rounded(math.fsum(sums)) for sums in zip(*(p.sketch for p in parts), strict=True)],
        nonfinite=sum(shard.nonfinite for shard in parts),
        values=parts[0].values if len(parts) == 1 else None,
        shares={rank: f"{share % _DIGEST_MODULUS % 65521:04x}" for rank, share in shares.items()},
        copies=len(copies),
        strays=sorted(strays),
    )


def _rounded(value: float) -> float:
    # Ten digits are a hundred times finer than fp32, and the digest settles equality.
    return float(f"{value:.10g}")
