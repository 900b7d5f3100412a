"""A scenario for any config: its model made tiny, with every feature still at work."""

from dataclasses import dataclass
from typing import Any

from lossgap.families.configs import Config
from lossgap.families.features import pattern_text
from lossgap.families.planning import plan_of
from lossgap.families.structure import Structure, structure_of
from lossgap.families.translating import translate
from lossgap.jobs.loading import base_job
from lossgap.jobs.schema import Flags, Job

# Each replaces the model's own value, if the model has the flag.
_TINY: Flags = {
    "hidden-size": 64,
    "ffn-hidden-size": 96,
    "num-attention-heads": 4,
    "max-position-embeddings": 64,
    "moe-ffn-hidden-size": 32,
    "q-lora-rank": 24,
    "kv-lora-rank": 16,
    "qk-head-dim": 16,
    "qk-pos-emb-head-dim": 8,
    "v-head-dim": 16,
    "linear-key-head-dim": 16,
    "linear-value-head-dim": 16,
    "linear-num-key-heads": 2,
    "linear-num-value-heads": 4,
    "mamba-state-dim": 16,
    "mamba-head-dim": 16,
    "mamba-num-heads": 8,
    "mamba-num-groups": 2,
    "moe-latent-size": 32,
    "init-method-std": 0.1,
    # About one value in a hundred is then clamped.
    "activation-func-clamp-value": 2.0,
    "attention-dropout": 0,
    "hidden-dropout": 0,
}
_PATTERNS = ("window-attn-skip-freq", "moe-layer-freq", "linear-attention-freq")
_WINDOW = 11
_DROPOUT_FIELDS = ("attention_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop")


@dataclass(frozen=True, kw_only=True)
class ModelScenario:
    # The keys of the scenario's file.
    scenario: dict[str, Any]
    ranks: int
    # Each field of the config that the scenario does not follow, and why.
    unhonoured: dict[str, str]
    # Each flag that was made tiny: its real value, and the scenario's.
    shrunk: dict[str, tuple[Any, Any]]


def scenario_for(config: Config, *, most_ranks: int = 2) -> ModelScenario:
    translation, recipe = translate(config), base_job("family")
    real, title = translation.flags, translation.family.title
    model = structure_of(real)
    tiny = {flag: value for flag, value in _TINY.items() if flag in real}
    tiny |= _layers(model, real) | _attention(model) | _experts(model, real)
    tiny = {flag: value for flag, value in tiny.items() if real.get(flag) != value}
    layout = _layout(model) if most_ranks > 1 else {}
    flags: Flags = {k: v for k, v in (recipe.flags | real | tiny | layout).items() if v is not None}
    job = Job(ranks=2 if layout else 1, steps=recipe.steps, flags=flags)
    plan_of(job)
    dropout = {
        field: "the reference cannot draw Megatron's dropout masks, so dropout is off"
        for field in _DROPOUT_FIELDS
        if field in translation.family.defaults and (translation.family.defaults | config)[field]
    }
    return ModelScenario(
        scenario={
            "summary": f"A model of the {title} family, shrunk, trains as it does in transformers.",
            **({"needs": list(needs)} if (needs := translation.family.needs) else {}),
            "job": {"ranks": job.ranks, "steps": job.steps, "flags": flags},
            "reference": {"engine": "transformers"},
        },
        ranks=job.ranks,
        unhonoured=translation.unhonoured | dropout,
        shrunk={flag: (real[flag], value) for flag, value in tiny.items() if flag in real},
    )


def _layers(model: Structure, real: Flags) -> Flags:
    """Each kind of layer stays, in the order in which the kinds first came."""
    if hybrid := model["hybrid-layer-pattern"]:
        letters = "".join(dict.fromkeys(hybrid))
        # The fused path needs causal-conv1d as well.
        unfused = {"disable-mamba-mem-eff-path": True}
        return {"hybrid-layer-pattern": letters, "num-layers": len(letters), **unfused}
    kinds = list(dict.fromkeys(zip(*(model[flag] for flag in _PATTERNS), strict=True)))
    kinds *= 1 if kinds[1:] else 2
    flags: Flags = {"num-layers": len(kinds)}
    for flag, pattern in zip(_PATTERNS, zip(*kinds, strict=True), strict=True):
        flags[flag] = pattern_text(list(pattern)) if flag in real else None
    return flags


def _attention(model: Structure) -> Flags:
    heads, groups = model["num-attention-heads"], model["num-query-groups"]
    flags: Flags = {"num-query-groups": min(groups, 2) if groups < heads else None}
    if model["position-embedding-type"] != "learned_absolute" and model["kv-channels"]:
        flags["kv-channels"] = 16 if model["kv-channels"] * heads == model["hidden-size"] else 24
    if model["rotary-percent"] < 1:
        # Enough channels for several frequencies.
        flags["kv-channels"] = 32
    if model["window-size"]:
        flags["window-size"] = f"{min(model['window-size'], _WINDOW) - 1},0"
    if model["experimental-attention-variant"]:
        # The only kernel that repeats its bits and needs no more than flash-linear-attention.
        flags["gdn-kernel-backend"] = "torch"
    if model["multi-latent-attention"]:
        # On a GPU its fused rotation wants heads of the real size.
        flags["no-rope-fusion"] = True
    return flags


def _experts(model: Structure, real: Flags) -> Flags:
    flags: Flags = {"mtp-num-layers": min(int(str(real.get("mtp-num-layers", 0))), 2) or None}
    if not model["num-experts"]:
        return flags | {flag: None for flag in real if flag.startswith(("moe-", "num-experts"))}
    flags["moe-token-dispatcher-type"] = "alltoall"
    if model["moe-router-num-groups"]:
        # A group has more experts than the two by which it is ranked.
        flags |= {"num-experts": 12, "moe-router-num-groups": 4}
        flags |= {"moe-router-topk": 4, "moe-router-group-topk": 2}
    else:
        flags["num-experts"] = 8 if model["num-experts"] > 4 else 4
        flags["moe-router-topk"] = min(model["moe-router-topk"], 2)
    if shared := model["moe-shared-expert-intermediate-size"]:
        wider = shared > model["moe-ffn-hidden-size"]
        flags["moe-shared-expert-intermediate-size"] = 64 if wider else 32
    if real.get("moe-router-enable-expert-bias"):
        # Large enough to change routes from the second step on.
        flags["moe-router-bias-update-rate"] = 0.05
    return flags


def _layout(model: Structure) -> Flags:
    """The way in which such a model is first split over two ranks."""
    if model["num-experts"]:
        return {"expert-model-parallel-size": 2}
    if model["multi-latent-attention"] or model["num-query-groups"] == 1:
        return {"use-distributed-optimizer": True}
    return {"tensor-model-parallel-size": 2}
