"""Perplexity and Flesch reading ease."""

from collections.abc import Sequence

from reward_serving.specs import ScorerSpec
from stealthrl.records import Measures, Pair
from stealthrl.rewards.quality_reward import Fluency


class Quality:
    def __init__(self, spec: ScorerSpec, device: str) -> None:
        self._fluency = Fluency(spec.models[0], device, spec.dtype)

    def __call__(self, pairs: Sequence[Pair]) -> list[Measures | None]:
        return self._fluency.measure([pair.text for pair in pairs])
