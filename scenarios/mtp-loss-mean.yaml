format: 1
summary: The logged MTP loss must be the mean over microbatches, even of uneven or empty ones.
fix: mtp-loss-mean
job:
  base: tiny-dense
  ranks: 2
  steps: 3
  # Documents have 16 to 64 tokens, so about a third are all prompt and have no loss.
  data: {layout: padded, prompt: 32}
  advice: ["lossgap.fixes.mtp_loss:LOGGED_LOSS"]
  flags: {mtp-num-layers: 2, micro-batch-size: 1}
# The same training, with the figure computed from each token's loss.
reference:
  advice: ["lossgap.fixes.mtp_loss:MEAN_OF_MICROBATCHES"]
symptom: {tensor: "mtp_* loss", by_step: 1}
