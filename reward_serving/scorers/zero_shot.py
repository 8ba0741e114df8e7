"""Zero-shot detectors: statistics of language models' predictions. Those in one scorer share the forward passes.

Each statistic returns a numerator and a denominator for one window. Both are summed over a text's windows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from stealthrl.errors import UserError
from stealthrl.models.windows import LanguageModel
from stealthrl.records import Measures, Pair
from stealthrl.scoring.specs import ScorerSpec
from stealthrl.text import count_words


@dataclass(frozen=True)
class Prediction:
    """One model's output for one window. Detectors that use the same model share it."""

    logprobs: torch.Tensor  # (tokens, vocabulary)
    observed: torch.Tensor  # (tokens,): the log-probs of the text's own tokens.

    @cached_property
    def probabilities(self) -> torch.Tensor:
        return self.logprobs.exp()

    @cached_property
    def log_ranks(self) -> torch.Tensor:
        """The log of each observed token's rank, (tokens,). The likeliest token has rank 1."""
        return (self.logprobs > self.observed[:, None]).count_nonzero(-1).log1p()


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


STATISTICS: dict[str, Callable[[Prediction, Prediction], tuple[torch.Tensor, torch.Tensor | int]]] = {
    "likelihood": _likelihood,
    "log-rank": _log_rank,
    "entropy": _entropy,
    "lrr": _lrr,
    "fast-detectgpt": _fast_detectgpt,
    "binoculars": _binoculars,
}


class ZeroShot:
    def __init__(self, spec: ScorerSpec, device: str) -> None:
        self._is_shared = bool(spec.members)
        self._models = {model.hub_name: LanguageModel(model, device, spec.dtype) for model in spec.models}
        # Sharing must not change a detector's windows, so only detectors with the same windows run together.
        self._passes: dict[tuple[str, int], list[ScorerSpec]] = defaultdict(list)
        for detector in spec.parts:
            scoring, other = (self._models[detector.models[index].hub_name] for index in (0, -1))
            if not scoring.tokenizer.get_vocab().items() <= other.tokenizer.get_vocab().items():
                raise UserError(f"The two models of '{detector.name}' must share a tokenizer.")
            self._passes[scoring.tokenization, min(scoring.max_tokens, other.max_tokens)].append(detector)

    @torch.inference_mode()
    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        texts = [pair.text for pair in pairs]
        results: list[Measures] = [{} for _ in texts]
        for (_, max_tokens), detectors in self._passes.items():
            for index, name, score in self._scores(detectors, texts, max_tokens):
                results[index][name if self._is_shared else "score"] = score
        return [measures or None for measures in results]

    def _scores(self, detectors: list[ScorerSpec], texts: list[str], tokens: int) -> Iterator[tuple[int, str, float]]:
        models = {model.hub_name: self._models[model.hub_name] for each in detectors for model in each.models}
        windows = next(iter(models.values())).windows(texts, tokens)
        sums: dict[tuple[int, ScorerSpec], list[float]] = defaultdict(lambda: [0.0, 0.0])
        for outputs in zip(*(model.predictions(windows) for model in models.values()), strict=True):
            predictions = {name: Prediction(*output[1:]) for name, output in zip(models, outputs, strict=True)}
            for detector in detectors:
                scoring, other = (predictions[detector.models[index].hub_name] for index in (0, -1))
                for position, value in enumerate(STATISTICS[detector.name](scoring, other)):
                    sums[outputs[0][0].owner, detector][position] += float(value)
        for (index, detector), (numerator, denominator) in sums.items():
            if denominator != 0 and count_words(texts[index]) >= detector.min_words:
                power = 0.5 if detector.name == "fast-detectgpt" else 1.0  # Its denominator is a variance.
                yield index, detector.name, numerator / abs(denominator) ** power
