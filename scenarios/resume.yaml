format: 1
summary: Saving and loading half way changes no bit.
job:
  base: tiny-dense
  ranks: 2
  resume: {at: 4}
reference:
  resume: null
exact: true
