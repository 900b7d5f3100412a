format: 1
summary: Capture for inference must leave buffers alone, and accept an owner that is no module.
fix: cudagraph-inference-buffers
symptom: {text: "gave 21; capture asked for the buffers of an owner that is no module"}
