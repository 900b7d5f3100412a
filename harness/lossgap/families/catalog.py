"""One record for each family."""

from dataclasses import dataclass, field

from lossgap.families.configs import Amount, Config, Depth, Size
from lossgap.families.features import (
    Always,
    DeepSeekExperts,
    Feature,
    GatedDeltaNet,
    Gpt2,
    GroupedQueries,
    LatentAttention,
    LlamaBiases,
    MambaHybrid,
    Only,
    Opposite,
    QwenExperts,
    Same,
    SigmoidRouter,
    Window,
)
from lossgap.families.rope import Rope
from lossgap.needs import Need


@dataclass(frozen=True, kw_only=True)
class Family:
    # Also the name of its job in scenarios/families.
    name: str
    title: str
    # In transformers.
    model_type: str
    model_class: str
    features: tuple[Feature, ...] = field(repr=False)
    # What transformers takes for a field that is left out.
    defaults: Config = field(repr=False)
    needs: tuple[Need, ...] = ()
    # Other spellings of a field.
    aliases: dict[str, str] = field(default_factory=dict, repr=False)
    # Patterns of its fields that choose a kernel or the initial weights, or that nothing reads.
    unused: str = field(default="", repr=False)


_TIED = Opposite("tie_word_embeddings", "untie-embeddings-and-output-weights")
_INIT = Same("initializer_range", "init-method-std", Amount)
_WIDTHS = (
    Same("hidden_size", "hidden-size"),
    Same("intermediate_size", "ffn-hidden-size"),
    Same("num_attention_heads", "num-attention-heads"),
    Same("max_position_embeddings", "max-position-embeddings"),
    Always({"normalization": "RMSNorm"}),
    Same("attention_dropout", "attention-dropout", Amount | None),
    _TIED,
    _INIT,
)
_DECODER = (
    Same("num_hidden_layers", "num-layers", Depth),
    *_WIDTHS,
    Always({"hidden-dropout": 0}),
    Same("rms_norm_eps", "norm-epsilon", Amount),
)
_SILU = Only("hidden_act", "silu", "only SiLU is translated")
_SWIGLU = (*_DECODER, _SILU, Always({"swiglu": True}))
_UNBIASED = (
    Always({"disable-bias-linear": True}),
    Only("attention_bias", False, "Megatron cannot bias the attention's output and not the MLP"),
    Only("mlp_bias", False, "transformers has no such bias in this family"),
)
_LLAMA_LIKE = (*_SWIGLU, GroupedQueries(), Rope())
_QK_NORM = Always({"qk-layernorm": True})
_TOP_K = Same("num_experts_per_tok", "moe-router-topk")
_AUX_LOSS = (
    Always({"moe-router-load-balancing-type": "aux_loss"}),
    Same("router_aux_loss_coef", "moe-aux-loss-coeff", Amount),
)
_MIXTRAL_EXPERTS = (
    Same("num_local_experts", "num-experts"),
    Same("intermediate_size", "moe-ffn-hidden-size"),
    _TOP_K,
    *_AUX_LOSS,
)
_QWEN_EXPERTS = (
    Same("num_experts", "num-experts"),
    Same("moe_intermediate_size", "moe-ffn-hidden-size"),
    _TOP_K,
    QwenExperts(),
    *_AUX_LOSS,
)
_SIGMOID_EXPERTS = (
    Same("n_routed_experts", "num-experts"),
    Same("moe_intermediate_size", "moe-ffn-hidden-size"),
    _TOP_K,
    Same("routed_scaling_factor", "moe-router-topk-scaling-factor", Amount),
    SigmoidRouter(),
)
_GATED_SHARED_EXPERT = (
    Same("shared_expert_intermediate_size", "moe-shared-expert-intermediate-size"),
    Always({"moe-shared-expert-gate": True}),
)
_QWEN_WINDOW = Window(lambda layer, boundary: layer >= boundary, switched=True)


def _sizes(vocabulary: int, layers: int, hidden: int, ffn: int, heads: int, context: int) -> Config:
    return {
        "vocab_size": vocabulary,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "max_position_embeddings": context,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "initializer_range": 0.02,
        "attention_dropout": 0.0,
        "tie_word_embeddings": False,
    }


_MISTRAL = _sizes(32000, 32, 4096, 14336, 32, 131072) | {"num_key_value_heads": 8}
_QWEN_WINDOWS = {"sliding_window": 4096, "max_window_layers": 28}
_QWEN = _sizes(151936, 32, 4096, 22016, 32, 32768) | _QWEN_WINDOWS | {"num_key_value_heads": 32}
_QWEN_MOE = {"decoder_sparse_step": 1, "norm_topk_prob": False, "router_aux_loss_coef": 0.001}
_LINEAR_ATTENTION = {
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}

# Where several can express a job's flags, the first is its reference.
_FAMILIES = (
    Family(
        name="gpt2",
        title="GPT-2",
        model_type="gpt2",
        model_class="GPT2LMHeadModel",
        features=(
            Same("n_layer", "num-layers", Depth),
            Same("n_embd", "hidden-size"),
            Same("n_head", "num-attention-heads"),
            Same("n_positions", "max-position-embeddings"),
            Always({"position-embedding-type": "learned_absolute", "normalization": "LayerNorm"}),
            Same("layer_norm_epsilon", "norm-epsilon", Amount),
            Same("attn_pdrop", "attention-dropout", Amount),
            Gpt2(),
            _TIED,
            _INIT,
            Only("scale_attn_weights", True, "Megatron has no flag for the attention's scale"),
            Only("scale_attn_by_inverse_layer_idx", False, "Megatron's layer scaling cancels out"),
            Only("add_cross_attention", False, "Megatron's GPT has no cross-attention"),
        ),
        defaults={
            "vocab_size": 50257,
            "n_layer": 12,
            "n_embd": 768,
            "n_head": 12,
            "n_positions": 1024,
            "activation_function": "gelu_new",
            "layer_norm_epsilon": 1e-5,
            "initializer_range": 0.02,
            "tie_word_embeddings": True,
            **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.1),
        },
        aliases={
            "num_hidden_layers": "n_layer",
            "hidden_size": "n_embd",
            "num_attention_heads": "n_head",
            "max_position_embeddings": "n_positions",
        },
    ),
    Family(
        name="llama3",
        title="Llama 3",
        model_type="llama",
        model_class="LlamaForCausalLM",
        features=(*_LLAMA_LIKE, LlamaBiases()),
        defaults=_sizes(32000, 32, 4096, 11008, 32, 2048),
    ),
    Family(
        name="mistral",
        title="Mistral",
        model_type="mistral",
        model_class="MistralForCausalLM",
        features=(*_LLAMA_LIKE, *_UNBIASED, Window()),
        defaults=_MISTRAL | {"sliding_window": 4096},
    ),
    Family(
        name="mixtral",
        title="Mixtral",
        model_type="mixtral",
        model_class="MixtralForCausalLM",
        features=(
            *_LLAMA_LIKE,
            *_UNBIASED,
            Window(),
            *_MIXTRAL_EXPERTS,
            Only("router_jitter_noise", 0, "Megatron's jitter does not reach the experts' input"),
        ),
        defaults=_MISTRAL
        | {
            "rms_norm_eps": 1e-5,
            "rope_theta": 1e6,
            "num_local_experts": 8,
            "num_experts_per_tok": 2,
            "router_aux_loss_coef": 0.001,
        },
        aliases={"num_experts": "num_local_experts"},
    ),
    Family(
        name="qwen2",
        title="Qwen2",
        model_type="qwen2",
        model_class="Qwen2ForCausalLM",
        features=(*_LLAMA_LIKE, *_UNBIASED, Always({"add-qkv-bias": True}), _QWEN_WINDOW),
        defaults=_QWEN,
    ),
    Family(
        name="qwen2-moe",
        title="Qwen2-MoE",
        model_type="qwen2_moe",
        model_class="Qwen2MoeForCausalLM",
        features=(
            *_LLAMA_LIKE,
            *_UNBIASED,
            Same("qkv_bias", "add-qkv-bias", bool),
            Window(lambda layer, boundary: layer % 2 == 0 and layer < boundary, switched=True),
            *_QWEN_EXPERTS,
            *_GATED_SHARED_EXPERT,
        ),
        defaults=_sizes(151936, 24, 2048, 5632, 16, 32768)
        | _QWEN_WINDOWS
        | _QWEN_MOE
        | {
            "num_key_value_heads": 16,
            "qkv_bias": True,
            "num_experts": 60,
            "num_experts_per_tok": 4,
            "moe_intermediate_size": 1408,
            "shared_expert_intermediate_size": 5632,
        },
    ),
    Family(
        name="qwen3",
        title="Qwen3",
        model_type="qwen3",
        model_class="Qwen3ForCausalLM",
        features=(*_LLAMA_LIKE, *_UNBIASED, _QK_NORM, _QWEN_WINDOW),
        defaults=_QWEN | {"head_dim": 128},
    ),
    Family(
        name="qwen3-moe",
        title="Qwen3-MoE",
        model_type="qwen3_moe",
        model_class="Qwen3MoeForCausalLM",
        features=(*_LLAMA_LIKE, *_UNBIASED, _QK_NORM, Window(switched=True), *_QWEN_EXPERTS),
        defaults=_sizes(151936, 24, 2048, 6144, 32, 32768)
        | _QWEN_MOE
        | {
            "num_key_value_heads": 4,
            "sliding_window": 4096,
            "num_experts": 128,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": 768,
        },
        aliases={"num_local_experts": "num_experts"},
    ),
    Family(
        name="deepseek-v3",
        title="DeepSeek-V3",
        model_type="deepseek_v3",
        model_class="DeepseekV3ForCausalLM",
        features=(
            *_SWIGLU,
            *_UNBIASED,
            LatentAttention(),
            Same("kv_lora_rank", "kv-lora-rank"),
            Same("qk_nope_head_dim", "qk-head-dim"),
            Same("qk_rope_head_dim", "qk-pos-emb-head-dim"),
            Same("v_head_dim", "v-head-dim"),
            Rope(latent=True),
            Only("rope_interleave", True, "Megatron's MLA rotates neighbouring pairs"),
            *_SIGMOID_EXPERTS,
            DeepSeekExperts(),
            Only("scoring_func", "sigmoid", "transformers scores with a sigmoid in this family"),
            Only("topk_method", "noaux_tc", "transformers has only noaux_tc in this family"),
            Only(
                "moe_layer_freq", 1, "transformers has experts in every layer after the first few"
            ),
        ),
        defaults=_sizes(129280, 61, 7168, 18432, 128, 4096)
        | {
            "q_lora_rank": 1536,
            "kv_lora_rank": 512,
            "qk_nope_head_dim": 128,
            "qk_rope_head_dim": 64,
            "v_head_dim": 128,
            "first_k_dense_replace": 3,
            "n_routed_experts": 256,
            "n_shared_experts": 1,
            "moe_intermediate_size": 2048,
            "num_experts_per_tok": 8,
            "n_group": 8,
            "topk_group": 4,
            "norm_topk_prob": True,
            "routed_scaling_factor": 2.5,
            "num_nextn_predict_layers": 1,
        },
        aliases={
            "num_local_experts": "n_routed_experts",
            "num_mtp_layers": "num_nextn_predict_layers",
        },
    ),
    Family(
        name="gpt-oss",
        title="GPT-OSS",
        model_type="gpt_oss",
        model_class="GptOssForCausalLM",
        features=(
            *_DECODER,
            GroupedQueries(),
            Rope(),
            Window(lambda layer, _: layer % 2 == 0),
            Always({"softmax-type": "learnable", "quick-geglu": True, "glu-linear-offset": 1.0}),
            # The fused activation clamps before it adds the bias.
            Always({"no-bias-gelu-fusion": True}),
            # Transformer Engine's grouped experts refuse that fusion when they have biases.
            Always({"no-bias-dropout-fusion": True}),
            Same("swiglu_limit", "activation-func-clamp-value", Amount),
            *_MIXTRAL_EXPERTS,
            _SILU,
            Only("swiglu_alpha", 1.702, "Megatron's quick GELU fixes it at 1.702"),
            Only("attention_bias", True, "Megatron cannot bias the experts and not the attention"),
        ),
        defaults=_sizes(201088, 36, 2880, 2880, 64, 131072)
        | {
            "num_key_value_heads": 8,
            "head_dim": 64,
            "rms_norm_eps": 1e-5,
            "sliding_window": 128,
            "swiglu_limit": 7.0,
            "num_local_experts": 128,
            "num_experts_per_tok": 4,
            "router_aux_loss_coef": 0.001,
            "rope_theta": 150000.0,
            "rope_parameters": {
                "rope_type": "yarn",
                "factor": 32.0,
                "original_max_position_embeddings": 4096,
                "truncate": False,
            },
        },
        aliases={"num_experts": "num_local_experts", "experts_per_token": "num_experts_per_tok"},
    ),
    Family(
        name="qwen3-next",
        title="Qwen3-Next",
        model_type="qwen3_next",
        model_class="Qwen3NextForCausalLM",
        features=(
            *_SWIGLU,
            *_UNBIASED,
            GroupedQueries(),
            Rope(partial=True),
            _QK_NORM,
            Always({"attention-output-gate": True, "apply-layernorm-1p": True}),
            GatedDeltaNet(),
            *(Same(name, name.replace("_", "-")) for name in _LINEAR_ATTENTION),
            *_QWEN_EXPERTS,
            *_GATED_SHARED_EXPERT,
            Only("use_sliding_window", False, "transformers has no window in this family"),
        ),
        defaults=_sizes(151936, 48, 2048, 5632, 16, 32768)
        | _QWEN_MOE
        | _LINEAR_ATTENTION
        | {
            "num_key_value_heads": 2,
            "head_dim": 256,
            "partial_rotary_factor": 0.25,
            "num_experts": 512,
            "num_experts_per_tok": 10,
            "norm_topk_prob": True,
            "moe_intermediate_size": 512,
            "shared_expert_intermediate_size": 512,
        },
        needs=("cuda", "transformer-engine", "flash-linear-attention"),
    ),
    Family(
        name="nemotron-h",
        title="Nemotron-H",
        model_type="nemotron_h",
        model_class="NemotronHForCausalLM",
        features=(
            MambaHybrid(),
            *_WIDTHS,
            Same("layer_norm_epsilon", "norm-epsilon", Amount),
            Same("hidden_dropout", "hidden-dropout", Amount),
            Always({"position-embedding-type": "none", "squared-relu": True}),
            *_UNBIASED,
            GroupedQueries(),
            Same("ssm_state_size", "mamba-state-dim"),
            Same("mamba_head_dim", "mamba-head-dim"),
            Same("mamba_num_heads", "mamba-num-heads"),
            Same("n_groups", "mamba-num-groups"),
            *_SIGMOID_EXPERTS,
            Same("moe_shared_expert_intermediate_size", "moe-shared-expert-intermediate-size"),
            Same("moe_latent_size", "moe-latent-size", Size | None),
            Same("residual_in_fp32", "fp32-residual-connection", bool),
            Only("mlp_hidden_act", "relu2", "only the squared ReLU is translated"),
            Only("mamba_hidden_act", "silu", "Megatron's Mamba has SiLU"),
            Only("conv_kernel", 4, "Megatron has no flag for the convolution's width"),
            Only("use_conv_bias", True, "Megatron's convolution always has a bias"),
            Only("use_bias", False, "Megatron's Mamba has no bias in its projections"),
            Only("mamba_proj_bias", False, "Megatron's Mamba has no bias in its projections"),
            Only("n_shared_experts", 1, "transformers has one shared expert in this family"),
            Only("sliding_window", None, "transformers has no window in this family"),
            Only("num_nextn_predict_layers", 0, "the reference has no MTP for a hybrid"),
        ),
        defaults=_sizes(131072, 4, 4096, 21504, 32, 4096)
        | {
            "num_hidden_layers": None,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "layer_norm_epsilon": 1e-5,
            "hidden_dropout": 0.0,
            "residual_in_fp32": False,
            "ssm_state_size": 128,
            "mamba_head_dim": 64,
            "mamba_num_heads": 128,
            "n_groups": 8,
            "n_routed_experts": 8,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 7688,
            "moe_shared_expert_intermediate_size": 7688,
            "routed_scaling_factor": 1.0,
        },
        aliases={
            "layer_types": "layers_block_type",
            "num_local_experts": "n_routed_experts",
            "attention_head_dim": "head_dim",
            "rms_norm_eps": "layer_norm_epsilon",
            "norm_eps": "layer_norm_epsilon",
            "mamba_n_groups": "n_groups",
            "mamba_d_conv": "conv_kernel",
            "mamba_conv_bias": "use_conv_bias",
            "mamba_dt_limit": "time_step_limit",
        },
        unused="""expand time_step_* *chunk_size use_mamba_kernels mamba_ssm_cache_dtype rope_theta
            partial_rotary_factor num_logits_to_keep rescale_prenorm_residual mtp_*
            moe_shared_expert_overlap""",
        needs=("cuda", "transformer-engine", "mamba-ssm"),
    ),
)
FAMILIES = {family.name: family for family in _FAMILIES}
