# The method as specified.
model:
  name: Qwen/Qwen2.5-1.5B-Instruct
lora:
  rank: 16
  alpha: 32
trainer:
  kl_beta: 0.001
reward:
  mode: composite
  detectors: [fast-detectgpt, roberta-base-openai-detector]
  detector_weight: 1.0
  semantic_weight: 1.0
  quality_weight: 0.5
  fairness_weight: 0.2
  normalize_terms: true
  detector_zscore: true
  semantic_min: 0.90
  quality_min: 0.80
  fairness_mode: esl_penalty
semantic:
  model: FacebookAI/roberta-large
quality:
  perplexity_min: 5.0
  perplexity_max: 80.0
  readability_min: 0.0
  readability_max: 100.0
  quality_balance: 0.5
