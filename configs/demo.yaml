# The default: every part of the system, in minutes, on a laptop's CPU. Too short to give a useful policy.
rollout:
  group_size: 4
trainer:
  max_steps: 20
  save_steps: 5
  groups_per_step: 2
  learning_rate: 2e-4
reward:
  mode: faithful
validation:
  sources: 6
