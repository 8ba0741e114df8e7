# A base for sweeps that two CPU cores can afford. It goes with the data of short_passages.py.
data:
  flagged_only: true
  max_sources: 75
rollout:
  group_size: 4
  max_new_tokens: 56
trainer:
  max_steps: 25
  save_steps: 5
  groups_per_step: 3
  learning_rate: 3e-4
reward:
  detectors: [roberta-base-openai-detector]
calibration:
  target_fpr: 0.2    # At 5%, too few texts of one sentence are flagged to validate on.
  max_rows: 100
semantic:
  entailment_model: cross-encoder/nli-MiniLM2-L6-H768    # Cheaper than the default, and made for single sentences.
validation:
  sources: 32
  every_steps: 25
