"""Scorers in this process, without Ray. Each gets the requests that Serve would send it."""

from collections.abc import Sequence
from itertools import chain

from reward_serving.requests import requests_for
from reward_serving.scorers.scorer import Scorer
from reward_serving.specs import ScorerSpec
from stealthrl.records import Pair, Score


class LocalScorers:
    def __init__(self, specs: Sequence[ScorerSpec], device: str) -> None:
        self._scorers = {spec: Scorer(spec, device) for spec in specs}

    def score(self, pairs: Sequence[Pair]) -> list[dict[str, Score]]:
        requests = requests_for(pairs)
        scores: dict[Pair, dict[str, Score]] = {pair: {} for pair in pairs}
        for spec, scorer in self._scorers.items():
            for pair, score in zip(chain(*requests), chain(*map(scorer.score, requests)), strict=True):
                scores[pair] |= spec.by_part(score)
        return [scores[pair] for pair in pairs]
