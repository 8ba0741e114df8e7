"""The reward's gate: the judge's checks, graded, with those that only a policy's tricks call for. Each is in [0, 1]."""

import math

from stealthrl.meaning.prose import blemishes, repeated_share
from stealthrl.meaning.verdicts import rule_reasons, weakest_entailment
from stealthrl.records import Measures, Pair
from stealthrl.text import copy_rate, words

# A ramp across the judge's cut-offs, so that a near miss still tells the policy which way to go.
OPENS_AT, FULLY_OPEN_AT = 0.97, 0.995


def checks(pair: Pair, cut_off: bool, measures: Measures) -> dict[str, float]:
    """Each check's factor, given the entailment of the pair's sentences."""
    length = len(words(pair.text)) / max(1, len(words(pair.source)))
    repetition = repeated_share(pair.text) - repeated_share(pair.source)
    return {
        "entailment": ramp(*map(_log_odds, (weakest_entailment(measures), OPENS_AT, FULLY_OPEN_AT))),
        "facts": 0.0 if rule_reasons(pair) else 1.0,
        "not_copied": ramp(max(copy_rate(*pair) or 0, copy_rate(pair.text, pair.source) or 0), 0.85, 0.7),
        "complete": 0.0 if cut_off else min(ramp(length, 0.55, 0.8), ramp(length, 1.8, 1.4)),
        "clean": 0.0 if blemishes(*pair) else ramp(repetition, 0.1, 0.03),
    }


def ramp(value: float, zero_at: float, one_at: float) -> float:
    return min(1.0, max(0.0, (value - zero_at) / (one_at - zero_at)))


def _log_odds(probability: float) -> float:
    return math.log(max(probability, 1e-9) / max(1 - probability, 1e-9))
