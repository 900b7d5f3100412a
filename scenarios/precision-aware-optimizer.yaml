format: 1
summary: With its state in fp32, the precision-aware optimizer trains like the usual one.
needs: [cuda, transformer-engine]
job:
  base: hunt-dense
  flags:
    bf16: true
    use-distributed-optimizer: true
    use-precision-aware-optimizer: true
reference:
  flags: {use-precision-aware-optimizer: null}
