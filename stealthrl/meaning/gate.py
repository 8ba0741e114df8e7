"""The reward's gate: the judge's checks, graded, with those that only a policy's tricks call for. Each is in [0, 1]."""

import math

from stealthrl.meaning.prose import blemishes, repeated_share
from stealthrl.meaning.verdicts import FAITHFUL_ABOVE, STRICT_ABOVE, has_near_word, rule_reasons, weakest_entailment
from stealthrl.records import Measures, Pair
from stealthrl.text import copy_rate, words

KEPT_FROM = 0.5  # Outside training, the least that the gate must give a rewrite for it to be used.


def keeps_meaning(pair: Pair, measures: Measures | None) -> bool:
    """Whether the gate's model and the rules vouch for a rewrite. That model overlooks more, so it must be surer."""
    return measures is not None and entailment_check(measures) >= KEPT_FROM and not rule_reasons(pair)


def entailment_check(measures: Measures) -> float:
    """Shut wherever the judge's cut-offs refuse, and fully open where they find the rewrite strict."""
    if has_near_word(measures):
        return 0.0
    return ramp(*map(_log_odds, (weakest_entailment(measures), FAITHFUL_ABOVE, STRICT_ABOVE)))


def text_checks(pair: Pair, cut_off: bool, are_swaps: bool = False) -> dict[str, float]:
    """The checks that need no model. Word swaps are few by design, so with them only a plain copy earns nothing."""
    copied = max(copy_rate(*pair) or 0, copy_rate(pair.text, pair.source) or 0)
    length = len(words(pair.text)) / max(1, len(words(pair.source)))
    repetition = repeated_share(pair.text) - repeated_share(pair.source)
    return {
        "facts": 0.0 if rule_reasons(pair) else 1.0,
        "not_copied": ramp(copied, 1.0 if are_swaps else 0.85, 0.7),
        "complete": 0.0 if cut_off else min(ramp(length, 0.55, 0.8), ramp(length, 1.8, 1.4)),
        "clean": 0.0 if blemishes(*pair) else ramp(repetition, 0.1, 0.03),
    }


def ramp(value: float, zero_at: float, one_at: float) -> float:
    return min(1.0, max(0.0, (value - zero_at) / (one_at - zero_at)))


def _log_odds(probability: float) -> float:
    return math.log(max(probability, 1e-9) / max(1 - probability, 1e-9))
