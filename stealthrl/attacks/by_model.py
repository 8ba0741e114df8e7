"""Rewrites by a model: one of each source, or the best of several."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from stealthrl.bootstrap import CAUGHT
from stealthrl.cache import CachedBackend
from stealthrl.config import Config, DetectorConfig
from stealthrl.meaning.gate import keeps_meaning
from stealthrl.records import Pair, Record
from stealthrl.rewriting import Policy, Rewrite
from stealthrl.scoring.specs import detector_spec, gate_spec
from stealthrl.scoring.thresholds import ai_probability

Attacked = tuple[list[str], list[str]]  # A text for each source, and notes on those that were cut off or left.


def rewrite_once(backend: CachedBackend, policies: dict[str, Policy], sources: Sequence[Record]) -> dict[str, Attacked]:
    """Each policy's one rewrite of each source, by the policy's name."""
    made = backend.rewrite([(policy, 1) for policy in policies.values()], sources)
    named = zip(policies.items(), made, strict=True)
    return {name: _with_notes(name, policy, sources, [one for (one,) in own]) for (name, policy), own in named}


@dataclass(frozen=True)
class BestOf:
    """Samples `count` rewrites of each source, and picks the one that the detectors score lowest.

    With `screen_below`, it prefers the rewrites that score no higher than that and also keep their meaning.
    """

    name: str
    policy: Policy
    count: int
    detectors: Sequence[DetectorConfig]
    screen_below: float | None = None

    def attack(self, backend: CachedBackend, config: Config, sources: Sequence[Record]) -> Attacked:
        (made,) = backend.rewrite([(self.policy, self.count)], sources)
        pairs = [Pair(source.text, one["text"]) for source, own in zip(sources, made, strict=True) for one in own]
        texts = [Pair("", pair.text) for pair in pairs]
        measured = backend.score(config, {detector_spec(each, config): texts for each in self.detectors})
        scores = np.array([[each["score"] if each else CAUGHT for each in own] for own in measured.values()])
        detected = np.zeros(len(pairs))
        for detector, own in zip(self.detectors, scores, strict=True):
            detected += [CAUGHT if each == CAUGHT else detector.weight * ai_probability(detector, each) for each in own]
        winners = set()
        if self.screen_below is not None:
            winners = set(screened(backend, config, list(compress(pairs, scores.max(0) <= self.screen_below))))
        lost = np.array([pair not in winners for pair in pairs])
        # Probabilities saturate, as on a function's own scale, so the scores themselves break ties.
        order = np.lexsort([each.reshape(len(sources), self.count) for each in (scores.sum(0), detected, lost)])
        chosen = [own[best] for own, best in zip(made, order[:, 0], strict=True)]
        return _with_notes(self.name, self.policy, sources, chosen)


def screened(backend: CachedBackend, config: Config, pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs that keep their meaning by the gate. The judge is not asked, so it stays held out."""
    measured = zip(pairs, backend.score_with(config, gate_spec(config), pairs), strict=True)
    return [pair for pair, measures in measured if keeps_meaning(pair, measures)]


def _with_notes(method: str, policy: Policy, sources: Sequence[Record], rewrites: Sequence[Rewrite]) -> Attacked:
    texts, notes = [one["text"] for one in rewrites], []
    if count := sum(one["finish_reason"] == "length" for one in rewrites):
        notes.append(f"Rewrites by {method} that were cut off at {policy.limit}: {count:,}.")
    if left := policy.chunks_left(sources, texts):
        notes.append(f"In the rewrites by {method}, {left}")
    return texts, notes
