#!/bin/bash
#SBATCH --nodes=4
set -euo pipefail

GPUS=8
NODES=${SLURM_NNODES:-4}
SIZE=${1:-large}
RUN=$(date +%s)

case "$SIZE" in
  small) LAYERS=8 ;;
  large|huge) LAYERS=32 ;;
esac

MODEL=(
  --num-layers $LAYERS  # of 61
  --hidden-size 4096 --ffn-hidden-size=14336
  --num-attention-heads 32 --group-query-attention --num-query-groups 8
  --seq-length 8192 --max-position-embeddings 8192
  --position-embedding-type rope --normalization RMSNorm --swiglu
  --disable-bias-linear --untie-embeddings-and-output-weights
)
EXPERTS="--num-experts 64 --moe-router-topk 6 \
  --moe-layer-freq [0]*1+[1]*$((LAYERS - 1)) \
  --moe-grouped-gemm --moe-token-dispatcher-type alltoall"
if [ "$SIZE" = large ] && [[ $GPUS -gt 1 ]]; then
  MODEL+=(--pipeline-model-parallel-size 4 --expert-model-parallel-size 8)
else
  MODEL+=(--pipeline-model-parallel-size 1)
fi

train() {
  torchrun --nproc_per_node $GPUS --nnodes $NODES pretrain_gpt.py "$@" \
    --micro-batch-size 1 --global-batch-size 1024 --lr 3e-4 --train-iters 100000 \
    --use-distributed-optimizer --data-path $DATA --save "/checkpoints/$RUN" \
    --wandb-project secret-project 2>&1 | tee "$RUN.log"
}

echo "starting with --hidden-size 1"
train "${MODEL[@]}" $EXPERTS
