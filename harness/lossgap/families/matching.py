"""The model of transformers that a job's flags describe."""

from collections.abc import Collection

from msgspec import Struct

from lossgap.errors import BadInput
from lossgap.families.catalog import FAMILIES, Family
from lossgap.families.configs import Config
from lossgap.families.structure import EXPERTS, Structure, structure_of
from lossgap.families.translating import translate
from lossgap.jobs.schema import Flags

_SHARED = ("moe-shared-expert-intermediate-size", "moe-shared-expert-gate")
_OF_ANY_MLP = (
    *("hidden-size", "swiglu", "quick-geglu", "squared-relu", "disable-bias-linear"),
    *("glu-linear-offset", "activation-func-clamp-value"),
)


class Model(Struct, frozen=True, kw_only=True):
    family: str
    config: Config


class Blueprint(Struct, frozen=True, kw_only=True):
    """One family's model, or else one's dense model with another's experts in some layers."""

    trunk: Model
    experts: Model | None = None
    sparse_layers: list[int] = []
    # Beside those experts.
    shared_width: int | None = None
    shared_gate: bool = False
    # Megatron can leave out the two norms of latent attention.
    latent_norms: bool = True


class _Mismatch(Exception):
    def __init__(self, family: Family, flags: list[str], why: str = "") -> None:
        self.family, self.flags, self.why = family, flags, why


def blueprint_of(flags: Flags, vocabulary: int) -> Blueprint:
    latent = bool(flags.get("multi-latent-attention"))
    normed = not latent or bool(flags.get("qk-layernorm"))
    if latent:
        flags = flags | {"qk-layernorm": bool(flags.get("q-lora-rank"))}
    model = structure_of(flags)
    try:
        return Blueprint(trunk=_match(model, vocabulary, model), latent_norms=normed)
    except _Mismatch as mismatch:
        nearest = mismatch
    if model["num-experts"] and not model["hybrid-layer-pattern"]:
        dense = structure_of({name: flags[name] for name in flags.keys() - EXPERTS.keys()})
        routed = [name for name in (*EXPERTS, *_OF_ANY_MLP) if name not in _SHARED]
        alone = {name: model[name] for name in routed if name != "moe-layer-freq"}
        alone |= {"num-layers": 1, "num-attention-heads": 1, "max-position-embeddings": 1}
        try:
            return Blueprint(
                trunk=_match(dense, vocabulary, dense),
                experts=_match(structure_of(alone), 1, [*routed, *_SHARED]),
                sparse_layers=[i for i, sparse in enumerate(model["moe-layer-freq"]) if sparse],
                shared_width=model[_SHARED[0]],
                shared_gate=model[_SHARED[1]],
                latent_norms=normed,
            )
        except _Mismatch as mismatch:
            nearest = min(nearest, mismatch, key=lambda each: len(each.flags))
    named = ", ".join(f"'{flag}'" for flag in nearest.flags)
    raise BadInput(
        f"transformers has no model with these flags. The nearest, {nearest.family.title}, "
        f"differs in {named}{nearest.why}"
    )


def _match(model: Structure, vocabulary: int, names: Collection[str]) -> Model:
    """The first family whose config, read back, gives the same values to the flags in `names`."""
    mismatches = []
    for family in FAMILIES.values():
        config: Config = {"model_type": family.model_type, "vocab_size": vocabulary}
        for feature in family.features:
            config |= feature.write(model)
        translation = translate(config)
        built = structure_of(translation.flags)
        if differing := [name for name in names if built[name] != model[name]]:
            mismatches.append(_Mismatch(family, differing))
        elif why := translation.unhonoured.get("topk_group"):
            mismatches.append(_Mismatch(family, ["moe-router-group-topk"], f": {why}"))
        else:
            return Model(family=family.name, config=config)
    raise min(mismatches, key=lambda each: (not each.why, len(each.flags)))
