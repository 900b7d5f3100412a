"""A Hugging Face config as Megatron's flags."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from lossgap.errors import BadInput
from lossgap.families.catalog import FAMILIES, Family
from lossgap.families.configs import Config, Fields
from lossgap.jobs.schema import Flags

# About the file, the tokenizer, generation, other heads, or how one library splits its work.
_IRRELEVANT = """_* model_type architectures transformers_version transformers.js_config *dtype
    *_token_id tokenizer_class use_cache output_* return_dict* summary_* task_specific_params
    id2label label2id num_labels problem_type finetuning_task pretraining_tp ep_size
    gradient_checkpointing reorder_and_upcast_attn chunk_size_feed_forward is_encoder_decoder
    initial_context_length is_llama_config unsloth_* do_sample temperature top_k top_p max_length"""
_REASONS = {
    "auto_map": "the class in transformers is the reference, not the model's own code",
    "quantization_config": "it describes stored weights; the job draws its own, unquantised",
}


@dataclass(frozen=True, kw_only=True)
class Translation:
    family: Family
    # At the model's real size. They hold no layout, batch or optimizer.
    flags: Flags
    vocabulary: int
    # Each field that the flags do not follow, and why. Nested ones are `outer.inner`.
    unhonoured: dict[str, str]
    # The fields that have no bearing on training.
    irrelevant: tuple[str, ...] = ()


def translate(config: Config) -> Translation:
    family = _family_of(config)
    spelled, clashes = dict(config), {}
    for alias, name in family.aliases.items():
        if alias in spelled and spelled.setdefault(name, value := spelled.pop(alias)) != value:
            clashes[alias] = f"it contradicts {name}"
    fields = Fields(spelled, family.defaults)
    flags: Flags = {}
    for feature in family.features:
        flags |= feature.read(fields)
    vocabulary = fields.get("vocab_size")
    patterns = f"{_IRRELEVANT} {family.unused}".split()
    irrelevant = [name for name in fields.unread() if any(fnmatchcase(name, p) for p in patterns)]
    unknown = {
        name: _REASONS.get(name, f"lossgap knows no such field of {family.title}")
        for name in fields.unread()
        if name not in irrelevant
    }
    return Translation(
        family=family,
        flags={
            name: value for name, value in flags.items() if value is not None and value is not False
        },
        vocabulary=vocabulary,
        unhonoured=fields.unhonoured | clashes | unknown,
        irrelevant=tuple(irrelevant),
    )


def _family_of(config: Config) -> Family:
    """By `model_type`, or else by the class: Kimi K2 has its own type, and DeepSeek-V3's class."""
    kind, classes = config.get("model_type"), config.get("architectures")
    for family in FAMILIES.values():
        if family.model_type == kind:
            return family
    for family in FAMILIES.values():
        if isinstance(classes, list) and family.model_class in classes:
            return family
    found = (
        "the config has none" if kind is None else f"{kind!r:.60} is not a family that lossgap has"
    )
    known = ", ".join(family.model_type for family in FAMILIES.values())
    raise BadInput(f"model_type: {found}. It has {known}.")
