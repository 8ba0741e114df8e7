"""Repairing a detector: its training set, the fine-tuning loop, its thresholds, and the comparison of old and new."""
