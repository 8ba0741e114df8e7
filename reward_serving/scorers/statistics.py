"""The zero-shot detectors' formulas. Higher means AI.

Each gives two sums over a window's tokens, which add up over a text's windows, and is the one over the other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch


@dataclass(frozen=True)
class Prediction:
    """What one model made of one window. Detectors on the same model share it."""

    logprobs: torch.Tensor  # (tokens, vocabulary)
    observed: torch.Tensor  # (tokens,): the log-probs of the text's own tokens.

    @cached_property
    def probabilities(self) -> torch.Tensor:
        return self.logprobs.exp()

    @cached_property
    def log_ranks(self) -> torch.Tensor:
        """(tokens,). The likeliest token has rank 1."""
        return (self.logprobs > self.observed[:, None]).count_nonzero(-1).log1p()


@dataclass(frozen=True)
class Statistic:
    sums: Callable[[Prediction, Prediction], tuple[torch.Tensor, torch.Tensor | int]]
    denominator_power: float = 1.0


def _likelihood(scoring: Prediction, _: Prediction) -> tuple[torch.Tensor, int]:
    return scoring.observed.sum(), len(scoring.observed)


def _log_rank(scoring: Prediction, _: Prediction) -> tuple[torch.Tensor, int]:
    return -scoring.log_ranks.sum(), len(scoring.observed)


def _entropy(scoring: Prediction, _: Prediction) -> tuple[torch.Tensor, int]:
    return _weighted(scoring, scoring).sum(), len(scoring.observed)


def _lrr(scoring: Prediction, _: Prediction) -> tuple[torch.Tensor, torch.Tensor]:
    return -scoring.observed.sum(), scoring.log_ranks.sum()


def _fast_detectgpt(scoring: Prediction, sampling: Prediction) -> tuple[torch.Tensor, torch.Tensor]:
    weighted = _weighted(scoring, sampling)
    means = weighted.sum(-1)
    variances = (weighted * scoring.logprobs[:, : weighted.shape[1]]).sum(-1) - means.square()
    return (scoring.observed - means).sum(), variances.sum()


def _binoculars(performer: Prediction, observer: Prediction) -> tuple[torch.Tensor, torch.Tensor]:
    return performer.observed.sum(), -_weighted(performer, observer).sum()


def _weighted(scoring: Prediction, under: Prediction) -> torch.Tensor:
    """One model's log-probs times another's probabilities, (tokens, vocabulary)."""
    # Models with one tokenizer may still pad their vocabularies to different sizes.
    size = min(scoring.logprobs.shape[1], under.logprobs.shape[1])
    weights = under.probabilities if under.logprobs.shape[1] == size else under.logprobs[:, :size].softmax(-1)
    return weights * scoring.logprobs[:, :size]


STATISTICS = {
    "likelihood": Statistic(_likelihood),
    "log-rank": Statistic(_log_rank),
    "entropy": Statistic(_entropy),
    "lrr": Statistic(_lrr),
    "fast-detectgpt": Statistic(_fast_detectgpt, denominator_power=0.5),
    "binoculars": Statistic(_binoculars),
}
