# What `make demo` trains: a few steps that show the parts at work, and give no useful policy.
extends: demo
rollout: {part_words: 20, group_size: 8}
trainer: {max_steps: 4, groups_per_step: 3, save_steps: 2}
reward:
  # So small a model passes the faithful reward's gate with no rewrite, and would have nothing to learn from.
  mode: composite
  detectors: [roberta-base-openai-detector]
  quality_weight: 0
  fairness_weight: 0
validation: {sources: 0}
