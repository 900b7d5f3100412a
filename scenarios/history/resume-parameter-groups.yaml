# Megatron-LM #4705, fixed by 27e312ca10.
format: 1
summary: Parameter groups keep their own learning rates on resume.
job:
  base: hunt-dense
  resume: {at: 1}
  flags:
    decoupled-lr: 3e-2
    decoupled-min-lr: 3e-2
reference:
  resume: null
symptom: {error: ValueError, text: parameter group}
