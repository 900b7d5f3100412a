# The findings in megatron-core 0.21.0 that docs/hunting.md lists. With `--factors` and this file,
# a hunt spends no time on finding them again.
format: 1
excluded:
  - with: [tied, prediction, pipeline]
    reason: The last stage's checkpoint map asserts that it has no output weight.
  - with: [experts, biased]
    reason: The plain experts add their bias in place to a view.
  - with: [mla, tensor]
    reason: The gradient of the key's rotary part is not summed over the tensor-parallel ranks.
  - with: [pp2-mtp-alone]
    reason: Two copies of the embedding on one rank do not share their gradients.
  - with: [logged-norm, overlapped-gather]
    reason: The logged norm reads weights that have not been gathered yet.
