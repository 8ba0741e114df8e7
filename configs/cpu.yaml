# A policy that learns on two CPU cores. It needs --data with some hundred AI texts, and human ones to calibrate on.
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  allow_sample: false
  flagged_only: true
  max_sources: 300
rollout:
  system_prompt: >-
    You are an AI assistant for text rewriting. Replace three words of the text with exact synonyms.
    Keep everything else.
  prompt: "{text}"
  temperature: 0.8
  part_words: 20
  draws: 8
  word_swaps: true
trainer:
  max_steps: 50
  warm_start_steps: 10
  groups_per_step: 6
  learning_rate: [[0, 5e-4], [20, 5e-4], [50, 1.5e-4]]
  updates_per_step: 3
  clip_high: 0.28
  drop_flat_groups: true
reward:
  mode: faithful
  evasion_margin: 3
  # Little is paid for a faithful rewrite that is caught. With much more, the policy learns faithfulness and little else.
  floor: 0.03
  semantic_weight: 0.2
  quality_weight: 0.2
  fairness_weight: 0
  detectors: [roberta-base-openai-detector]
calibration:
  max_rows: 500
validation:
  sources: 16
  every_steps: 50
scoring:
  dtype: auto
