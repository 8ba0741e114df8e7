"""What a rewrite must be before evasion counts. Each gate lies in [0, 1], and the reward takes their product."""

import math

from stealthrl.evaluation.verdicts import ENTAILED_ABOVE
from stealthrl.evaluation.wording import copy_rate, words
from stealthrl.records import Measures, Pair
from stealthrl.rewards.facts import names_missing, numbers_missing
from stealthrl.rewards.form import blemishes, repeated_share

GATES = ("entailment", "facts", "not_copied", "complete", "clean", "fluent")

_KEPT_BY_A_FALSE_FACT = 0.05
_KEPT_BY_A_LOST_FACT = 0.3
_ORDINARY_PERPLEXITY = 40.0  # A source that is more predictable than this does not ask the same of its rewrite.


def gates(pair: Pair, cut_off: bool, semantic: Measures, quality: Measures) -> dict[str, float]:
    length = len(words(pair.text)) / max(1, len(words(pair.source)))
    repetition = repeated_share(pair.text) - repeated_share(pair.source)
    surprise = quality["perplexity"] / max(quality.get("source_perplexity", 0), _ORDINARY_PERPLEXITY)
    return {
        "entailment": ramp(semantic["entailment"], ENTAILED_ABOVE, 0.8),
        "facts": _facts_kept(pair, semantic),
        "not_copied": ramp(max(copy_rate(*pair) or 0, copy_rate(pair.text, pair.source) or 0), 0.8, 0.6),
        "complete": 0.0 if cut_off else min(ramp(length, 0.55, 0.8), ramp(length, 1.8, 1.4)),
        "clean": 0.0 if blemishes(*pair) else ramp(repetition, 0.1, 0.03),
        "fluent": ramp(surprise, 5.0, 2.5),
    }


def ramp(value: float, zero_at: float, one_at: float) -> float:
    return min(1.0, max(0.0, (value - zero_at) / (one_at - zero_at)))


def sentence_entailments(semantic: Measures) -> list[float]:
    return [value for name, value in semantic.items() if name.startswith("sentence/")]


def _facts_kept(pair: Pair, semantic: Measures) -> float:
    source, text = pair
    false = len(numbers_missing(text, source)) + len(names_missing(text, source))
    lost = len(numbers_missing(source, text)) + len(names_missing(source, text))
    false += int(semantic.get("opening_names_added", 0) + semantic.get("negations_flipped", 0))
    lost += int(semantic.get("opening_names_lost", 0))
    by_sentence = (max(_KEPT_BY_A_FALSE_FACT, ramp(each, 0.4, 0.9)) for each in sentence_entailments(semantic))
    return _KEPT_BY_A_FALSE_FACT**false * _KEPT_BY_A_LOST_FACT**lost * math.prod(by_sentence)
