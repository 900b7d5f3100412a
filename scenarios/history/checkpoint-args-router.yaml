# Megatron-LM #2465, fixed by 409f9544c1.
format: 1
summary: With --use-checkpoint-args, the router keeps its score function.
job:
  base: hunt-moe
  flags:
    moe-router-score-function: sigmoid
  resume: {at: 1}
  checkpoint_args: true
reference:
  resume: null
  checkpoint_args: false
symptom: {tensor: "activation/*", by_step: 2}
