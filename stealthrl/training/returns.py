"""Discounted returns."""

from itertools import accumulate

import torch

from stealthrl.vectors import Numbers, as_vectors


def discounted_returns(rewards: Numbers, gamma: float) -> torch.Tensor:
    """Returns (steps,): G_t, the sum over k of gamma^k r_(t+k)."""
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be between 0 and 1, not {gamma}")
    (vector,) = as_vectors(rewards=rewards)
    backwards = accumulate(reversed(vector.tolist()), lambda later, reward: reward + gamma * later)
    return torch.tensor(list(backwards)[::-1], dtype=torch.float32)
