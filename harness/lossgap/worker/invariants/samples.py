"""What Megatron's datasets must serve, written from the definition of a sample."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lossgap.worker.inputs.corpus import (
    CONVERSATION_MULTIPLE,
    EOD,
    NO_LOSS,
    PAD,
    Document,
    Pack,
    tokenize,
)
from lossgap.worker.invariants.tally import Tally

INVARIANT = "samples"
# A dataset's tensors, as lists.
Sample = dict[str, Any]
_SHOWN = 8


@dataclass(frozen=True)
class GPTDefinition:
    """A sample is a window on the documents of one file, laid end to end in any order."""

    files: list[list[Document]]
    length: int
    # Megatron's flags.
    args: Any
    may_be_padded: bool

    def check(self, where: str, index: int, sample: Sample, tally: Tally) -> None:
        text = _text(sample)
        window = text + [PAD] * (self.length + 1 - len(text))
        tokens, labels = window[:-1], window[1:]
        documents = self.files[sample.get("dataset_id", 0)]
        note = f"{where} is no run of its file's documents"
        tally.require(INVARIANT, "batch/tokens", _is_window(text, documents), note)
        whole = len(text) > self.length or (self.may_be_padded and text[-1:] == [EOD])
        tally.require(INVARIANT, "batch/tokens", whole, f"{where} ends after {len(text)} tokens")
        # Where the document of each token starts.
        ends = (at + 1 if token == EOD else 0 for at, token in enumerate(tokens[:-1]))
        starts = list(itertools.accumulate(ends, max, initial=0))
        reset = self.args.reset_position_ids
        expected: Sample = {
            "tokens": tokens,
            "labels": labels,
            "loss_mask": [
                float(label != PAD and not (self.args.eod_mask_loss and token == EOD))
                for token, label in itertools.pairwise(window)
            ],
            "position_ids": [at - start if reset else at for at, start in enumerate(starts)],
        }
        if self.args.reset_attention_mask:
            places = range(self.length)
            hidden = [[not starts[at] <= key <= at for key in places] for at in places]
            expected["attention_mask"] = [hidden]
        _compare(where, sample, expected, tally)

    def check_epochs(self, where: str, file: int, samples: Sequence[Sample], tally: Tally) -> None:
        """Nothing is served more often than its epochs hold it, and so nothing is left out."""
        documents = self.files[file]
        served = Counter(pair for sample in samples for pair in itertools.pairwise(_text(sample)))
        held = Counter(pair for each in documents for pair in itertools.pairwise([EOD, *each]))
        epochs = (served.total() + self.length) // held.total()
        extra = sum(max(0, count - epochs * held[pair]) for pair, count in served.items())
        note = f"{where} serves {extra} tokens more often than its {epochs} epochs hold them"
        tally.require(INVARIANT, "batch/tokens", not extra, note)


@dataclass(frozen=True)
class SFTDefinition:
    """A sample is the start of a pack, with a loss on the assistant's tokens."""

    packs: list[Pack]
    length: int

    def check(self, where: str, index: int, sample: Sample, tally: Tally) -> None:
        length, tokens, targets, starts = self.length, list[int](), list[int](), list[int]()
        for said, scored in map(tokenize, self.packs[index % len(self.packs)]):
            gap = [PAD] * (-len(said) % CONVERSATION_MULTIPLE)
            starts.append(len(tokens))
            tokens += said + gap
            targets += scored + gap
        starts = [start for start in starts if start < length]
        labels = (targets[1:length] + [PAD] * length)[:length]
        expected = {
            "tokens": (tokens + [PAD] * length)[:length],
            "labels": labels,
            "loss_mask": [float(label not in (PAD, NO_LOSS)) for label in labels],
            "position_ids": [
                position
                for start, end in itertools.pairwise([*starts, length])
                for position in range(end - start)
            ],
            "cu_seqlens": [*starts, length],
        }
        # Megatron repeats the last boundary to fill the tensor.
        boundaries = list(dict.fromkeys(sample["cu_seqlens"]))
        _compare(where, sample | {"cu_seqlens": boundaries}, expected, tally)


def check_blend(
    weights: Sequence[float], blended: list[Sample], files: list[list[Sample]], tally: Tally
) -> None:
    """Each file has its share from the start, and gives none of its samples twice."""
    for file, (weight, own) in enumerate(zip(weights, files, strict=True)):
        chosen = [sample["dataset_id"] == file for sample in blended]
        counts = enumerate(itertools.accumulate(chosen), 1)
        off = max(abs(count - total * weight / sum(weights)) for total, count in counts)
        note = f"file {file} of the blend is {off:.3g} samples off its share"
        tally.measured(INVARIANT, "batch/tokens", off, len(weights) - 1, note)
        taken = Counter(tuple(_text(sample)) for sample in itertools.compress(blended, chosen))
        held = Counter(tuple(_text(sample)) for sample in own)
        note = f"the blend repeats a sample of file {file}"
        tally.require(INVARIANT, "batch/tokens", taken <= held, note)


def _text(sample: Sample) -> list[int]:
    """Its tokens and its last label, up to the padding."""
    return list(itertools.takewhile(PAD.__ne__, [*sample["tokens"], sample["labels"][-1]]))


def _is_window(text: list[int], documents: list[Document]) -> bool:
    def spelled(tokens: list[int]) -> str:
        return f",{','.join(map(str, tokens))},"

    held = [spelled([EOD, *document]) for document in documents]
    cuts = [0, *(at for at, token in enumerate(text) if token == EOD), len(text)]
    parts = (spelled(text[start : end + 1]) for start, end in itertools.pairwise(cuts))
    return all(any(part in document for document in held) for part in parts)


def _compare(where: str, sample: Sample, expected: Sample, tally: Tally) -> None:
    for name, values in expected.items():
        found, note = sample[name], ""
        if found != values:
            pairs = enumerate(itertools.zip_longest(found, values))
            at = next(at for at, (left, right) in pairs if left != right)
            shown = slice(at, at + _SHOWN)
            note = f"from position {at}, {where} has {found[shown]!s:.80}"
            note += f"; its documents give {values[shown]!s:.80}"
        tally.require(INVARIANT, f"batch/{name}", found == values, note)
