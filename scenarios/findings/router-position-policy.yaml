format: 1
summary: The drop policy 'position' keeps the earliest tokens.
fix: router-position-policy
symptom: {text: policy kept}
known_failures:
  - reason: The order is left to how torch.topk breaks ties.
    device: cpu
