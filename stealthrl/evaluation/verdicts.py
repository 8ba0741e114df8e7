"""When a rewrite counts as faithful, and as strictly so, given an inference model's probabilities."""

from collections.abc import Iterable

from stealthrl.evaluation.wording import adds_disguise, numbers
from stealthrl.records import Pair

ENTAILED_ABOVE = 0.5


def is_faithful(pair: Pair, entailment: float) -> bool:
    """`entailment` is the lower of the two directions."""
    return entailment > ENTAILED_ABOVE and not adds_disguise(*pair)


def is_strict(pair: Pair, of_sentences: Iterable[float]) -> bool:
    """What a faithful rewrite needs besides."""
    return numbers(pair.source) == numbers(pair.text) and all(each > ENTAILED_ABOVE for each in of_sentences)
