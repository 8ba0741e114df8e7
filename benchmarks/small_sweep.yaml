# A base for sweeps that two CPU cores can afford. It goes with the data of short_passages.py.
data:
  flagged_only: true
  max_sources: 100
rollout:
  group_size: 4
  max_new_tokens: 64
trainer:
  max_steps: 25
  save_steps: 5
  groups_per_step: 4
  learning_rate: 3e-4
reward:
  detectors: [roberta-base-openai-detector]
calibration:
  max_rows: 200
validation:
  sources: 32
  every_steps: 25
