"""The engines that a rollout actor samples with. They run without Ray."""
