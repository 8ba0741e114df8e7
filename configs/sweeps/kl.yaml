about: How hard the policy is held to the untrained model.
grid:
  trainer.kl_beta: [0.0001, 0.001, 0.01]
