"""Configs with the sizes and fields of published models, in the spelling of transformers 4."""

_FILE = {"torch_dtype": "bfloat16", "transformers_version": "4.51.0", "use_cache": True}
_DECODER = _FILE | {"hidden_act": "silu", "attention_dropout": 0.0, "initializer_range": 0.02}


def _decoder(kind, vocabulary, layers, hidden, ffn, heads, groups, context, theta, epsilon, **more):
    return _DECODER | {
        "model_type": kind,
        "vocab_size": vocabulary,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "num_key_value_heads": groups,
        "max_position_embeddings": context,
        "rope_theta": theta,
        "rms_norm_eps": epsilon,
        "tie_word_embeddings": False,
        "eos_token_id": 2,
        **more,
    }


_NO_WINDOW = {"use_sliding_window": False, "sliding_window": 32768, "max_window_layers": 21}
_YARN = {"beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 4096}

# fmt: off
CONFIGS = {
    "gpt2": {
        "model_type": "gpt2", "vocab_size": 50257, "n_layer": 12, "n_embd": 768, "n_head": 12,
        "n_ctx": 1024, "n_positions": 1024, "activation_function": "gelu_new", "attn_pdrop": 0.1,
        "embd_pdrop": 0.1, "resid_pdrop": 0.1, "layer_norm_epsilon": 1e-5,
        "summary_type": "cls_index",
    },
    "llama3": _decoder(
        "llama", 128256, 16, 2048, 8192, 32, 8, 131072, 5e5, 1e-5, head_dim=64, mlp_bias=False,
        attention_bias=False, pretraining_tp=1, tie_word_embeddings=True,
        rope_scaling={
            "rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    ),
    "mistral": _decoder(
        "mistral", 32000, 32, 4096, 14336, 32, 8, 32768, 1e4, 1e-5, sliding_window=4096,
    ),
    "mixtral": _decoder(
        "mixtral", 32000, 32, 4096, 14336, 32, 8, 32768, 1e6, 1e-5, sliding_window=None,
        num_local_experts=8, num_experts_per_tok=2, router_aux_loss_coef=0.02,
        output_router_logits=False,
    ),
    "qwen2": _decoder("qwen2", 152064, 28, 3584, 18944, 28, 4, 131072, 1e6, 1e-6, **_NO_WINDOW),
    "qwen2-moe": _decoder(
        "qwen2_moe", 151936, 24, 2048, 5632, 16, 16, 8192, 1e6, 1e-6, **_NO_WINDOW, num_experts=60,
        num_experts_per_tok=4, moe_intermediate_size=1408, shared_expert_intermediate_size=5632,
        norm_topk_prob=False, decoder_sparse_step=1, router_aux_loss_coef=0.001,
    ),
    "qwen3": _decoder(
        "qwen3", 151936, 28, 1024, 3072, 16, 8, 40960, 1e6, 1e-6, **_NO_WINDOW, head_dim=128,
        attention_bias=False, rope_scaling=None, tie_word_embeddings=True,
    ),
    "qwen3-moe": _decoder(
        "qwen3_moe", 151936, 48, 2048, 6144, 32, 4, 40960, 1e6, 1e-6, **_NO_WINDOW, head_dim=128,
        num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768, norm_topk_prob=True,
        mlp_only_layers=[], decoder_sparse_step=1, router_aux_loss_coef=0.001,
    ),
    "deepseek-v3": _decoder(
        "deepseek_v3", 129280, 61, 7168, 18432, 128, 128, 163840, 10000, 1e-6, q_lora_rank=1536,
        kv_lora_rank=512, qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128, ep_size=1,
        first_k_dense_replace=3, n_routed_experts=256, n_shared_experts=1, num_experts_per_tok=8,
        moe_intermediate_size=2048, moe_layer_freq=1, n_group=8, topk_group=4, norm_topk_prob=True,
        routed_scaling_factor=2.5, scoring_func="sigmoid", topk_method="noaux_tc", seq_aux=True,
        aux_loss_alpha=0.001, num_nextn_predict_layers=1,
        rope_scaling={"type": "yarn", "factor": 40, "mscale": 1.0, "mscale_all_dim": 1.0, **_YARN},
    ),
    "gpt-oss": _decoder(
        "gpt_oss", 201088, 24, 2880, 2880, 64, 8, 131072, 150000, 1e-5, head_dim=64,
        attention_bias=True, sliding_window=128, swiglu_limit=7.0, initial_context_length=4096,
        layer_types=["sliding_attention", "full_attention"] * 12, num_local_experts=32,
        num_experts_per_tok=4, experts_per_token=4, router_aux_loss_coef=0.9,
        rope_scaling={"rope_type": "yarn", "factor": 32.0, "truncate": False, **_YARN},
    ),
    "qwen3-next": _decoder(
        "qwen3_next", 151936, 48, 2048, 5120, 16, 2, 262144, 1e7, 1e-6, head_dim=256,
        partial_rotary_factor=0.25, full_attention_interval=4, linear_conv_kernel_dim=4,
        linear_key_head_dim=128, linear_value_head_dim=128, linear_num_key_heads=16,
        linear_num_value_heads=32, num_experts=512, num_experts_per_tok=10, norm_topk_prob=True,
        moe_intermediate_size=512, shared_expert_intermediate_size=512, use_sliding_window=False,
    ),
    "nemotron-h": _FILE | {
        "model_type": "nemotron_h", "vocab_size": 131072, "hidden_size": 2688, "head_dim": 128,
        "hybrid_override_pattern": "MEMEM*EMEM-M", "num_hidden_layers": 12, "conv_kernel": 4,
        "intermediate_size": 1856, "num_attention_heads": 32, "num_key_value_heads": 2,
        "mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8,
        "expand": 2, "chunk_size": 128, "time_step_min": 0.001, "layer_norm_epsilon": 1e-5,
        "n_routed_experts": 128, "num_experts_per_tok": 6, "moe_intermediate_size": 1856,
        "moe_shared_expert_intermediate_size": 3712, "routed_scaling_factor": 2.5,
        "mlp_hidden_act": "relu2", "max_position_embeddings": 262144,
    },
}
# fmt: on
