"""How much better each sample did than the others of its group."""

import statistics
from collections.abc import Sequence

import torch

from stealthrl.training.returns import discounted_returns

_EPSILON = 1e-6


def group_advantages(rewards: Sequence[float], scale: bool) -> list[float]:
    # Checked outright: the rounding residue of a mean, divided by a spread of about 0, would become an advantage.
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean = statistics.fmean(rewards)
    spread = statistics.stdev(rewards) + _EPSILON if scale else 1.0
    return [(reward - mean) / spread for reward in rewards]


def token_advantages(advantage: float, length: int, gamma: float) -> torch.Tensor:
    """Returns (length,). A completion is an episode whose one reward comes at its last token."""
    return discounted_returns([0.0] * (length - 1) + [advantage], gamma)
