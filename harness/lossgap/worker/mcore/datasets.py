"""Megatron's own GPT and SFT datasets, on files that lossgap writes from the job's text."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import torch
from megatron.training import get_args

from lossgap.errors import CannotRun
from lossgap.jobs.schema import Job
from lossgap.patching import exists, lookup
from lossgap.worker.inputs.corpus import CONVERSATION_MULTIPLE, EOD, PAD, Corpus, tokenize
from lossgap.worker.invariants.samples import (
    INVARIANT,
    GPTDefinition,
    Sample,
    SFTDefinition,
    check_blend,
)
from lossgap.worker.invariants.tally import Tally
from lossgap.worker.mcore.calling import call_with_known
from lossgap.worker.mcore.dataset_helpers import load_helpers
from lossgap.worker.mcore.recorder import Recorder
from lossgap.worker.process import context

_CORE = "megatron.core.datasets"
_SFT = "megatron.training.datasets.sft_dataset"
_FED = ("tokens", "labels", "loss_mask", "position_ids")
_MOST_TOKENS_SWEPT = 2**18


@dataclasses.dataclass(frozen=True)
class _Tokenizer:
    """What the datasets ask of one."""

    pad: int
    eod: int = EOD
    vocab_size: int = 255

    @property
    def unique_identifiers(self) -> dict[str, int]:
        return dataclasses.asdict(self)

    def tokenize_conversation(self, conversation: Any, **_: Any) -> tuple[Any, ...]:
        return tuple(map(numpy.array, tokenize(conversation)))


class Checked(torch.utils.data.Dataset):
    """A dataset of Megatron's. Whatever it serves is held to its definition."""

    def __init__(
        self,
        dataset: Any,
        definition: GPTDefinition | SFTDefinition,
        recorder: Recorder,
        split: str,
        served: Callable[..., None] = lambda index, **_: None,
    ) -> None:
        self._dataset, self._definition, self._recorder = dataset, definition, recorder
        self._name, self._served = split, served
        self._digests: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        sample = self._dataset[index]
        if tally := self._recorder.tally:
            self._check(index, _as_lists(sample), tally)
        fed = {name: sample[name] for name in _FED}
        self._served(index, **fed)
        length = self._definition.length
        fed["token_numbers"] = index * length + torch.arange(length)
        return fed | {name: sample[name] for name in sample.keys() & {"attention_mask"}}

    def sweep(self, weights: tuple[float, ...], tally: Tally) -> None:
        """Every sample, forwards and backwards. It fills caches, so training has to be over."""
        if len(self) * self._definition.length > _MOST_TOKENS_SWEPT:
            tally.skip(INVARIANT, f"the {self._name} set is too long to read again as a whole")
            return
        samples = {}
        for index in (*range(len(self)), *reversed(range(len(self)))):
            samples[index] = _as_lists(self._dataset[index])
            self._check(index, samples[index], tally)
        if isinstance(self._definition, GPTDefinition):
            members = self._dataset.datasets if weights else [self._dataset]
            files = [[_as_lists(each[at]) for at in range(len(each))] for each in members]
            for file, own in enumerate(files):
                self._definition.check_epochs(f"{self._name} file {file}", file, own, tally)
            if weights:
                check_blend(weights, list(samples.values()), files, tally)

    def _check(self, index: int, sample: Sample, tally: Tally) -> None:
        where, digest = f"{self._name} sample {index}", hash(repr(sample))
        self._definition.check(where, index, sample, tally)
        same = self._digests.setdefault(index, digest) == digest
        tally.require(INVARIANT, "batch/tokens", same, f"{where} changed when it was read again")


def megatron_datasets(
    job: Job, recorder: Recorder, train: int, valid: int | None
) -> tuple[Checked, Checked]:
    """`valid` is None for one whole epoch. That set is built and checked even if it goes unused."""
    if job.flags.get("step-batch-size-schedule"):
        raise CannotRun("Megatron sizes its datasets as if the batch did not grow")
    args, data, folder = get_args(), job.data, context.current().folder / "data"
    corpus = functools.partial(Corpus, data, job.seed, args.seq_length)
    splits = {
        "training": [corpus(file) for file in range(len(data.blend) or 1)],
        "validation": [corpus(held_out=True)],
    }
    sft = data.dataset == "sft"
    if not sft:
        load_helpers()
    kind = _sft_dataset() if sft else lookup(f"{_CORE}.gpt_dataset:GPTDataset")
    paths = {name: [str(folder / f"{name}-{c.file}") for c in splits[name]] for name in splits}
    if torch.distributed.get_rank() == 0 and not folder.exists():
        folder.mkdir()
        for name, files in splits.items():
            for path, file in zip(paths[name], files, strict=True):
                (_write_packs if sft else _write_documents)(path, file)
    torch.distributed.barrier()
    blends = [(paths["training"], list(data.blend) or None), (paths["validation"], None), None]
    builder = lookup(f"{_CORE}.blended_megatron_dataset_builder:BlendedMegatronDatasetBuilder")
    sizes = [train, 1 if valid == 0 else valid, 0]
    built = builder(kind, sizes, lambda: True, _config(job, blends, folder)).build()

    def definition(name: str) -> GPTDefinition | SFTDefinition:
        if sft:
            return SFTDefinition(splits[name][0].packs(), args.seq_length)
        files = [file.documents() for file in splits[name]]
        return GPTDefinition(files, args.seq_length, args, may_be_padded=name == "validation")

    trained = Checked(
        built[0], definition("training"), recorder, "training", recorder.sample_served
    )
    held_out = Checked(built[1], definition("validation"), recorder, "validation")
    recorder.afterwards.append(functools.partial(trained.sweep, data.blend))
    recorder.afterwards.append(functools.partial(held_out.sweep, ()))
    return trained, held_out


def _config(job: Job, blends: list[Any], folder: Path) -> Any:
    args, sft = get_args(), job.data.dataset == "sft"
    own = [f"{_SFT}:SFTDatasetConfig"] if sft else []
    return call_with_known(
        lookup(*own, f"{_CORE}.gpt_dataset:GPTDatasetConfig"),
        random_seed=job.seed,
        sequence_length=args.seq_length,
        blend_per_split=blends,
        path_to_cache=str(folder / "indices"),
        mmap_bin_files=args.mmap_bin_files,
        # GPTDataset has to turn this one into a token that the embedding knows.
        tokenizer=_Tokenizer(pad=PAD if sft else -1),
        reset_position_ids=args.reset_position_ids,
        reset_attention_mask=args.reset_attention_mask,
        create_attention_mask=args.reset_attention_mask,
        eod_mask_loss=args.eod_mask_loss,
        drop_last_partial_validation_sequence=False,
        # SFTDataset pads each conversation to twice this.
        context_parallel_size=CONVERSATION_MULTIPLE // 2,
    )


def _sft_dataset() -> type:
    if not exists(f"{_SFT}:SFTDataset._split_conversations"):
        raise CannotRun("this Megatron has no SFT dataset that packs conversations")

    class SFTDataset(lookup(f"{_SFT}:SFTDataset")):  # type: ignore[misc]
        @staticmethod
        def build_low_level_dataset(dataset_path: str, config: Any) -> list[Any]:
            # Megatron would need Hugging Face's `datasets` to read these lines.
            lines = Path(dataset_path).read_text().splitlines()
            return [json.loads(line)["messages"] for line in lines]

    return SFTDataset


def _write_packs(path: str, corpus: Corpus) -> None:
    lines = ({"messages": [turn for each in pack for turn in each]} for pack in corpus.packs())
    Path(path).write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def _write_documents(prefix: str, corpus: Corpus) -> None:
    builder = lookup(f"{_CORE}.indexed_dataset:IndexedDatasetBuilder")(f"{prefix}.bin")
    for document in corpus.documents():
        builder.add_item(torch.tensor(document))
        builder.end_document()
    builder.finalize(f"{prefix}.idx")


def _as_lists(sample: dict[str, Any]) -> Sample:
    return {name: values.tolist() for name, values in sample.items()}
