# Megatron-LM #2033, fixed by 08c377198b.
format: 1
summary: Megatron sets the attention's learnable sink.
job:
  base: hunt-dense
  flags: {softmax-type: learnable}
invariants: {initialised: true}
symptom: {tensor: "param/*.softmax_offset", invariant: initialised}
