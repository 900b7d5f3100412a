ENV_VARS:
  CUDA_DEVICE_MAX_CONNECTIONS: 1
MODEL_ARGS:
  --num-layers: 24
  --hidden-size: 2048
  --num-attention-heads: 16
  --tensor-model-parallel-size: 4
  --lr: 1.5e-4
  --weight-decay: .01
  --bf16: true
  --fp16: false
  --recompute-granularity: selective
  --recompute-modules: "[core_attn mlp]"
  --data-path: ${DATA_PATH}/text  # not set here
TEST_TYPE: ckpt-resume
