format: 1
summary: Muon's layer-wise optimizer trains in fp32.
needs: [emerging-optimizers]
job:
  base: hunt-dense
  ranks: 2
  flags: {optimizer: muon, muon-fp32-matmul-prec: high, use-distributed-optimizer: true}
reference:
  flags: {use-distributed-optimizer: null}
symptom: {error: AssertionError, text: self.config}
known_failures:
  - reason: Only in bf16 is Muon wrapped in one of Megatron's optimizers, which the chain expects.
    releases: ">=0.21"
