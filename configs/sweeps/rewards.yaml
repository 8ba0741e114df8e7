about: The original composite reward, each of its three refinements alone, all of them together, and the faithful reward.
base:
  reward: {fairness_weight: 0.2}    # With 0, the ESL penalty would be no factor.
arms:
  original:
    reward: {mode: composite, normalize_terms: false, fairness_mode: global_gap}
    trainer: {kl_beta: 0}
  original + normalised terms:
    reward: {mode: composite, normalize_terms: true, fairness_mode: global_gap}
    trainer: {kl_beta: 0}
  original + ESL penalty:
    reward: {mode: composite, normalize_terms: false, fairness_mode: esl_penalty}
    trainer: {kl_beta: 0}
  original + KL:
    reward: {mode: composite, normalize_terms: false, fairness_mode: global_gap}
    trainer: {kl_beta: 0.001}
  refined:
    reward: {mode: composite, normalize_terms: true, fairness_mode: esl_penalty}
    trainer: {kl_beta: 0.001}
  faithful:
    reward: {mode: faithful}
    trainer: {kl_beta: 0.001}
