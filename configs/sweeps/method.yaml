about: Whether the refined composite reward beats the original, how the faithful one compares, and what the KL weight does.
extends: cpu
base:
  rollout:
    # Free paraphrases, as the filter on word swaps would keep the meaning for every reward.
    word_swaps: false
    system_prompt: You rewrite text in different words and keep every fact. Reply with the rewritten text only.
    draws: 4    # In validation only, where a chunk that the gate refuses stays unchanged.
  # Flat groups stay, as the KL term must act on the same samples whatever the reward.
  trainer: {max_steps: 30, groups_per_step: 4, drop_flat_groups: false}
  reward: {fairness_weight: 0.2}
  validation: {sources: 32}
arms:
  faithful:
  original:
    reward: {mode: composite, semantic_weight: 1, quality_weight: 0.5, normalize_terms: false, fairness_mode: global_gap}
    trainer: {kl_beta: 0}
  refined:
    reward: {mode: composite, semantic_weight: 1, quality_weight: 0.5}
  faithful, KL 0.1:
    trainer: {kl_beta: 0.1}
seeds: [0, 1]
