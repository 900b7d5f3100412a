"""The model that a job's flags describe, spelled one way, with Megatron's defaults filled in."""

import ast
from typing import Any

import msgspec

from lossgap.errors import BadInput
from lossgap.families.configs import Depth, Size
from lossgap.jobs.schema import Flags

# By flag. The layer patterns are lists with a 0 or 1 for each layer.
Structure = dict[str, Any]

_TRUNK: dict[str, tuple[Any, Any]] = {
    "num-layers": (Depth, None),
    "hidden-size": (Size, None),
    "num-attention-heads": (Size, None),
    "max-position-embeddings": (Size, None),
    "ffn-hidden-size": (Size | None, None),
    "kv-channels": (Size | None, None),
    "group-query-attention": (bool, False),
    "num-query-groups": (Size, 1),
    "normalization": (str, "LayerNorm"),
    "norm-epsilon": (float, 1e-5),
    "untie-embeddings-and-output-weights": (bool, False),
    "disable-bias-linear": (bool, False),
    "add-qkv-bias": (bool, False),
    "qk-layernorm": (bool, False),
    "softmax-type": (str, "vanilla"),
    "window-size": (str | None, None),
    "window-attn-skip-freq": (Any, None),
    "swiglu": (bool, False),
    "squared-relu": (bool, False),
    "quick-geglu": (bool, False),
    "no-bias-gelu-fusion": (bool, False),
    "glu-linear-offset": (float, 0.0),
    "activation-func-clamp-value": (float | None, None),
    "position-embedding-type": (str, "learned_absolute"),
    "rotary-base": (int, 10000),
    "rotary-seq-len-interpolation-factor": (int | None, None),
    "use-rope-scaling": (bool, False),
    "rope-scaling-factor": (float, 8.0),
    "rope-type": (str | None, None),
    "rotary-scaling-factor": (float, 1.0),
    "mscale": (float, 1.0),
    "mscale-all-dim": (float, 0.0),
    "original-max-position-embeddings": (Size, 4096),
    "yarn-original-max-position-embeddings": (Size, 4096),
    "yarn-beta-fast": (float, 32.0),
    "yarn-beta-slow": (float, 1.0),
    "no-yarn-correction-range-round-to-int": (bool, False),
    "rotary-percent": (float, 1.0),
    "apply-layernorm-1p": (bool, False),
    "attention-output-gate": (bool, False),
    "experimental-attention-variant": (str | None, None),
    "linear-attention-freq": (Any, None),
    "linear-conv-kernel-dim": (Size, 4),
    "linear-key-head-dim": (Size, 128),
    "linear-value-head-dim": (Size, 128),
    "linear-num-key-heads": (Size, 16),
    "linear-num-value-heads": (Size, 32),
    "hybrid-layer-pattern": (str | None, None),
    "mamba-state-dim": (Size, 128),
    "mamba-head-dim": (Size, 64),
    "mamba-num-groups": (Size, 8),
    "mamba-num-heads": (Size | None, None),
    "multi-latent-attention": (bool, False),
    "q-lora-rank": (Size | None, None),
    "kv-lora-rank": (Size, 32),
    "qk-head-dim": (Size, 128),
    "qk-pos-emb-head-dim": (Size, 64),
    "v-head-dim": (Size, 128),
}
EXPERTS: dict[str, tuple[Any, Any]] = {
    "num-experts": (Size | None, None),
    "moe-layer-freq": (Any, 1),
    "moe-ffn-hidden-size": (Size | None, None),
    "moe-router-topk": (Size, 2),
    "moe-router-score-function": (str, "softmax"),
    "moe-router-pre-softmax": (bool, False),
    "moe-router-num-groups": (Size | None, None),
    "moe-router-group-topk": (Size | None, None),
    "moe-router-topk-scaling-factor": (float, 1.0),
    "moe-shared-expert-intermediate-size": (Size | None, None),
    "moe-shared-expert-gate": (bool, False),
    "moe-latent-size": (Size | None, None),
}
STRUCTURAL = _TRUNK | EXPERTS
# Each letter of a hybrid's pattern, and its name in transformers.
HYBRID_LAYERS = {"M": "linear_attention", "*": "full_attention", "-": "mlp", "E": "moe"}


def flag_value(flags: Flags, name: str, kind: Any, default: Any) -> Any:
    """As Megatron's parser would read it. `false` and `null` leave a flag out."""
    value = flags.get(name)
    try:
        return msgspec.convert(
            default if value is None or value is False else value, kind, strict=False
        )
    except msgspec.ValidationError as error:
        raise BadInput(f"flags.{name}: {error}") from None


def structure_of(flags: Flags) -> Structure:
    """Two sets of flags that build the same model have equal structures."""
    if pattern := flag_value(flags, "hybrid-layer-pattern", str | None, None):
        flags = flags | _hybrid(pattern)
    model = {name: flag_value(flags, name, *spec) for name, spec in STRUCTURAL.items()}
    if pattern and not model["mamba-num-heads"]:
        model["mamba-num-heads"] = 2 * model["hidden-size"] // model["mamba-head-dim"]
    _settle_attention(model)
    _settle_mlp(model)
    return model


def _hybrid(pattern: str) -> Flags:
    """Each letter is a layer of one kind. A bar only ends a pipeline stage."""
    layers = pattern.replace("|", "")
    if others := set(layers) - set(HYBRID_LAYERS):
        raise BadInput(f"flags.hybrid-layer-pattern: no family has a layer '{min(others)}'")
    sparse = str([int(kind == "E") for kind in layers])
    return {"hybrid-layer-pattern": layers, "num-layers": len(layers), "moe-layer-freq": sparse}


def _settle_attention(model: Structure) -> None:
    heads, layers = model["num-attention-heads"], model["num-layers"]
    if not model.pop("group-query-attention"):
        model["num-query-groups"] = heads
    model["kv-channels"] = model["kv-channels"] or model["hidden-size"] // heads
    model["add-qkv-bias"] |= not model["disable-bias-linear"]
    if model["multi-latent-attention"]:
        model["kv-channels"] = None
        stretched = model["rotary-scaling-factor"] != 1
        model["rope-type"] = (model["rope-type"] or "yarn") if stretched else "rope"
    elif model["rope-type"] == "rope":
        model["rope-type"] = None
    linear = model["experimental-attention-variant"] and _all_but(model, "linear-attention-freq")
    model["linear-attention-freq"] = linear or [0] * layers
    skip = _all_but(model, "window-attn-skip-freq") or [1] * layers
    left, _, right = (model["window-size"] or "").strip("()").partition(",")
    if left and not (left.strip().isdecimal() and right.strip() == "0"):
        raise BadInput(f"flags.window-size: expected LEFT,0, found {model['window-size']}")
    windowed = bool(left) and any(skip)
    # Megatron counts the tokens before the query, and transformers the query too.
    model["window-size"] = int(left) + 1 if windowed else None
    model["window-attn-skip-freq"] = skip if windowed else [0] * layers


def _settle_mlp(model: Structure) -> None:
    hidden, layers = model["hidden-size"], model["num-layers"]
    gated = model["swiglu"] or model["quick-geglu"]
    # Without a bias, Megatron turns the fusion off.
    unfused = model["no-bias-gelu-fusion"] or model["disable-bias-linear"]
    model["no-bias-gelu-fusion"] = unfused and not (gated or model["squared-relu"])
    usual = int(4 * hidden * 2 / 3 / 64) * 64 if model["swiglu"] else 4 * hidden
    width = model["ffn-hidden-size"] or usual
    sparse = _pattern(model, "moe-layer-freq")
    if isinstance(sparse, int):
        sparse = [int(layer % sparse == 0) for layer in range(layers)]
    if model["num-experts"] and any(sparse):
        model["moe-ffn-hidden-size"] = model["moe-ffn-hidden-size"] or width
        model["moe-router-pre-softmax"] &= model["moe-router-score-function"] == "softmax"
        if model["moe-router-group-topk"] in (None, model["moe-router-num-groups"]):
            model["moe-router-num-groups"] = model["moe-router-group-topk"] = None
    else:
        model |= {name: default for name, (_, default) in EXPERTS.items()}
        sparse = [0] * layers
    model["moe-layer-freq"] = sparse
    model["ffn-hidden-size"] = None if all(sparse) else width


def _all_but(model: Structure, flag: str) -> Any:
    """A pattern whose period names the layers that are left out."""
    pattern = _pattern(model, flag)
    if isinstance(pattern, int):
        return [int((layer + 1) % pattern != 0) for layer in range(model["num-layers"])]
    return pattern


def _pattern(model: Structure, flag: str) -> Any:
    """A period, or a list that may be written like `[0]*3+[1]*58`."""
    if model[flag] is None:
        return None
    layers = model["num-layers"]

    def value(node: ast.expr) -> Any:
        if not isinstance(node, ast.BinOp):
            return ast.literal_eval(node)
        left, right = value(node.left), value(node.right)
        if isinstance(node.op, ast.Add):
            return left + right
        items, times = (left, right) if isinstance(left, list) else (right, left)
        if not isinstance(node.op, ast.Mult) or len(items) * times > layers:
            raise ValueError
        return items * times

    try:
        pattern = msgspec.convert(
            value(ast.parse(str(model[flag]), mode="eval").body), Size | list[int]
        )
        if isinstance(pattern, int) or len(pattern) == layers:
            return pattern
    except (ValueError, TypeError, SyntaxError, RecursionError):
        pass
    raise BadInput(f"flags.{flag}: expected a period or a list of {layers}, found {model[flag]}")
