format: 1
summary: Saving and loading half way changes no bit.
job:
  base: tiny-dense
  ranks: 2
  resume: {at: 4}
  flags:
    use-distributed-optimizer: true
reference:
  resume: null
exact: true
