format: 1
summary: With half of its optimizer on the CPU, Qwen3 trains as it does in transformers.
needs: [cuda, transformer-engine]
job:
  base: families/qwen3.yaml
  flags:
    use-distributed-optimizer: true
    use-precision-aware-optimizer: true
    optimizer-cpu-offload: true
    optimizer-offload-fraction: 0.5
    overlap-cpu-optimizer-d2h-h2d: true
reference: {engine: transformers}
