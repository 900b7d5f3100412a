format: 1
summary: Offloading whole layers does not change training with a shared expert.
needs: [cuda, transformer-engine]
job:
  base: hunt-moe
  flags: {moe-shared-expert-intermediate-size: 32, cpu-offloading-num-layers: 1}
reference:
  flags: {cpu-offloading-num-layers: null}
symptom: {error: TypeError, text: cannot pickle}
known_failures:
  - reason: The shared expert copies the config, which holds a stream.
    releases: ">=0.21"
