# Trades meaning and quality for evasion.
extends: stealthrl_small
trainer:
  kl_beta: 0.0005
reward:
  semantic_min: 0.85
  quality_min: 0.75
