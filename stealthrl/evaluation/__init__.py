"""Measures of a detector."""

from stealthrl.evaluation.metrics import compute_group_fpr_gap

__all__ = ["compute_group_fpr_gap"]
