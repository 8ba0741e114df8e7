"""The composite reward and its terms."""

from stealthrl.rewards.composite_reward import CompositeReward
from stealthrl.rewards.fairness_metrics import compute_fairness_proxy, compute_group_fpr_gap
from stealthrl.rewards.quality_reward import QualityReward

__all__ = ["CompositeReward", "QualityReward", "compute_fairness_proxy", "compute_group_fpr_gap"]
