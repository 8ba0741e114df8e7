# Stays closer to the source and to the base model.
extends: stealthrl_small
trainer:
  kl_beta: 0.005
reward:
  semantic_min: 0.95
  quality_min: 0.85
