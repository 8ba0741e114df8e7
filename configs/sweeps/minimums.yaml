about: Where the composite reward starts to pay for meaning and for quality.
grid:
  reward.mode: composite
  reward.normalize_terms: true    # Without it the minimums do nothing.
  reward.semantic_min: [0.85, 0.90, 0.95]
  reward.quality_min: [0.5, 0.7, 0.8]    # Few real passages reach 0.8, so the other two lie below it.
