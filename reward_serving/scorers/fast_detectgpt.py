"""Fast-DetectGPT (Bao and others, 2024), in its analytic form."""

from collections.abc import Sequence

import torch

from reward_serving.specs import ScorerSpec
from stealthrl.errors import UserError
from stealthrl.models.language_model import LanguageModel
from stealthrl.records import Measures, Pair


class FastDetectGpt:
    """How many standard deviations likelier a text is than what the sampling model would write at each position."""

    def __init__(self, spec: ScorerSpec, device: str) -> None:
        self._scoring, *others = (LanguageModel(model, device, spec.dtype) for model in spec.models)
        self._sampling = others[0] if others else None
        if self._sampling:
            if not self._scoring.tokenizer.get_vocab().items() <= self._sampling.tokenizer.get_vocab().items():
                raise UserError(f"The two models of '{spec.name}' must share a tokenizer.")
            self._scoring.max_tokens = min(self._scoring.max_tokens, self._sampling.max_tokens)

    @torch.inference_mode()
    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        windows = self._scoring.windows([pair.text for pair in pairs])
        sampled = self._sampling.predictions(windows) if self._sampling else None
        excesses, variances = [0.0] * len(pairs), [0.0] * len(pairs)
        for window, logprobs, observed in self._scoring.predictions(windows):
            sampling_logprobs = next(sampled)[1] if sampled else logprobs
            # Models with one tokenizer may still pad their vocabularies to different sizes.
            size = min(logprobs.shape[1], sampling_logprobs.shape[1])
            logprobs = logprobs[:, :size]
            weighted = sampling_logprobs[:, :size].softmax(-1) * logprobs
            means = weighted.sum(-1)
            excesses[window.owner] += (observed - means).sum().item()
            variances[window.owner] += ((weighted * logprobs).sum(-1) - means.square()).sum().item()
        return [
            {"score": excess / variance**0.5} if variance > 0 else None
            for excess, variance in zip(excesses, variances, strict=True)
        ]
