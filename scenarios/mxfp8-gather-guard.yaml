format: 1
summary: Megatron-Bridge must refuse MXFP8 parameter gather without overlap, except under FSDP.
fix: mxfp8-gather-guard
symptom: {text: accepts MXFP8 gather without overlap}
known_failures:
  - reason: No release of Megatron-Bridge has this guard.
