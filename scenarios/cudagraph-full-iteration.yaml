format: 1
summary: One graph of the whole iteration changes no bit.
needs: [cuda, transformer-engine]
job:
  base: graphed-dense
  flags:
    cuda-graph-impl: full_iteration
reference:
  flags: {cuda-graph-impl: none}
exact: true
