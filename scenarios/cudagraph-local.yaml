format: 1
summary: Megatron's own graphs of whole layers change no bit.
needs: [cuda, transformer-engine]
job:
  base: graphed-dense
reference:
  flags: {cuda-graph-impl: none}
exact: true
