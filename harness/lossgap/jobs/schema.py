"""A job: one short training run."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

Scalar = bool | int | float | str
Flags = dict[str, Scalar | list[Scalar] | None]
Positive = Annotated[int, Meta(ge=1)]
Precision = Literal["fp32", "bf16", "fp16", "fp8"]
# Importing flash-linear-attention starts CUDA, after which no process can fork. So it is hidden
# from the jobs that have no linear attention, and this variable shows it.
FLA_VARIABLE = "LOSSGAP_FLA"


class Strict(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Base of everything that users write by hand."""


class Data(Strict, frozen=True, kw_only=True):
    """How text becomes samples. `text` is a file, or the `.idx` of a Megatron dataset."""

    text: str | None = None
    # `padded` and `packed` hold the same documents: one to a row, or a microbatch in one THD row.
    layout: Literal["full", "padded", "packed"] = "full"
    filler: Annotated[int, Meta(ge=0, le=254)] = 0
    # So many tokens at the start of each document are real, but have no loss.
    prompt: Annotated[int, Meta(ge=0)] = 0
    # `megatron`: its variable-length dataset makes the masks, and its broadcast delivers them.
    masks: Literal["lossgap", "megatron"] = "lossgap"
    # Megatron pads each rank's packed row to a multiple of this.
    pad_to: Positive | None = None
    # That padding is a sequence of its own, or part of the last. By default, as Megatron prefers.
    tail: Literal["dummy", "extend"] | None = None
    # Megatron's GPTDataset or SFTDataset makes the samples, from files that hold parts of the text.
    dataset: Literal["lossgap", "gpt", "sft"] = "lossgap"
    # In each of those files. So few that a short job takes several epochs.
    documents: Positive = 6
    # The weights of several files.
    blend: tuple[Annotated[float, Meta(gt=0)], ...] = ()
    # The model is given a causal mask, which it would otherwise assume.
    attention_mask: bool = False

    def problem(self) -> str | None:
        """Keys that contradict each other. Ask once the job's bases are merged."""
        if self.masks == "megatron" and self.layout != "padded":
            return "masks: 'megatron' needs the layout 'padded'"
        if self.pad_to and self.layout != "packed":
            return "pad_to: needs the layout 'packed'"
        if self.tail and not self.pad_to:
            return "tail: there is none without 'pad_to'"
        if self.dataset != "lossgap" and (self.layout != "full" or self.prompt):
            return f"dataset: '{self.dataset}' makes its own rows, and takes no layout or prompt"
        if self.blend and (self.dataset != "gpt" or len(self.blend) < 2):
            return "blend: needs the dataset 'gpt', and two weights or more"
        if self.attention_mask and self.layout == "packed":
            return "attention_mask: a packed row has none"
        return None


class Resume(Strict, frozen=True, kw_only=True):
    """Save after step `at`, then load in new processes, optionally into another layout."""

    at: Positive
    ranks: Positive | None = None
    flags: Flags = {}


class Job(Strict, frozen=True, kw_only=True):
    ranks: Positive = 1
    steps: Positive = 8
    seed: Positive = 1234
    flags: Flags = {}
    data: Data = Data()
    env: dict[str, str] = {}
    advice: tuple[str, ...] = ()
    # Values that no flag sets, as `OWNER.argument`: see `jobs.arguments`.
    arguments: Flags = {}
    # `logits`: the model is given no labels, and torch computes the loss from what it returns.
    loss: Literal["model", "logits"] = "model"
    # `own`: the model's process groups are not those of `parallel_state`.
    groups: Literal["global", "own"] = "global"
    resume: Resume | None = None
    # Where it loads a checkpoint, the model's flags are left out for `--use-checkpoint-args`.
    checkpoint_args: bool = False
    builder: Literal["auto", "provider"] = "auto"
    # What trains it. `transformers` computes what the flags mean, whatever their layout.
    engine: Literal["megatron", "transformers"] = "megatron"
    tensors_every: Annotated[int, Meta(ge=0)] = 1
    timeout: Annotated[float, Meta(gt=0)] = 300.0

    @property
    def precision(self) -> Precision:
        if self.flags.get("fp8-format"):
            return "fp8"
        if self.flags.get("bf16"):
            return "bf16"
        return "fp16" if self.flags.get("fp16") else "fp32"

    @property
    def graphed(self) -> bool:
        asked = self.flags.get("cuda-graph-impl", "none") not in ("none", None)
        return asked and self.engine == "megatron"

    @property
    def sharded(self) -> bool:
        return bool(self.flags.get("use-megatron-fsdp") or self.flags.get("use-torch-fsdp2"))

    @property
    def needed_env(self) -> dict[str, str]:
        """`env`, and the variables without which Megatron refuses the job's features."""
        needed = {"CUDA_DEVICE_MAX_CONNECTIONS": "8"} if self.sharded else {}
        if self.flags.get("fine-grained-activation-offloading"):
            needed["NVTE_CPU_OFFLOAD_V1"] = "1"
        if self.flags.get("apply-query-key-layer-scaling"):
            needed["NVTE_APPLY_QK_LAYER_SCALING"] = "1"
        variant = str(self.flags.get("experimental-attention-variant") or "dsa")
        layers = set(str(self.flags.get("hybrid-layer-pattern") or "")) - set("M*-E|/")
        if layers or self.flags.get("spec") or not variant.startswith("ds"):
            needed[FLA_VARIABLE] = "1"
        return needed | self.env

    def records_tensors_at(self, step: int) -> bool:
        """The first two steps and the last are always looked at, unless tensors are off."""
        every = self.tensors_every
        return every > 0 and (step % every == 0 or step in (1, 2, self.steps))

    def hash(self) -> str:
        """Covers what decides the result: the text by content, and not the timeout."""
        fields = msgspec.to_builtins(self)
        fields.pop("timeout", None)
        if self.data.text and self.data.text.endswith(".idx"):
            from lossgap.jobs.indexed import tokens_digest

            fields["data"]["text"] = tokens_digest(Path(self.data.text))
        elif self.data.text:
            content = Path(self.data.text).read_bytes()
            fields["data"]["text"] = hashlib.sha256(content).hexdigest()
        return digest(fields)


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
