# Weighs the detector more on sources by writers of English as a second language.
extends: stealthrl_small
reward:
  fairness_weight: 0.5
