# No job: with the buffers restored, no run has shown a bit that depends on the warm-up's inputs.
format: 1
summary: Graph warm-up must run on copies of the graph's inputs, not on zeros.
fix: cudagraph-warmup-inputs
symptom: {text: warm-up ran on zeros}
