# The work that `make bench` times, here and in TRL.
rollout:
  temperature: 0.7
  group_size: 8
  max_new_tokens: 96
trainer:
  max_steps: 5
  groups_per_step: 4
  kl_beta: 0.001
reward:
  mode: composite
  detectors: [roberta-base-openai-detector]
scoring:
  dtype: auto
