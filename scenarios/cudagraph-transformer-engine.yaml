format: 1
summary: Transformer Engine's graphs of attention and MLP change no bit.
needs: [cuda, transformer-engine]
job:
  base: graphed-dense
  flags:
    cuda-graph-impl: transformer_engine
    cuda-graph-modules: [attn, mlp]
reference:
  flags: {cuda-graph-impl: none, cuda-graph-modules: null}
exact: true
