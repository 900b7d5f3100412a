format: 1
summary: Qwen3-Next trains as it does in transformers.
needs: [cuda, transformer-engine, flash-linear-attention]
job:
  base: families/qwen3-next.yaml
reference: {engine: transformers}
