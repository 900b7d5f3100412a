format: 1
summary: A bf16 model must not round the token counts that steer the expert bias.
fix: expert-bias-exact-counts
symptom: {text: 257 tokens were counted as 256}
