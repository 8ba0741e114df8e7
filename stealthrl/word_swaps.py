"""Takes from a policy's completion only the replaced words that the gate's model is sure of: `rollout.word_swaps`.

A small model changes a fact in about one edit of twelve, and so in nearly every passage. A few safe swaps get past a
detector too.
"""

import math
import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from stealthrl.gatekeeper import Gatekeeper
from stealthrl.meaning.lexicon import how_much_rarer
from stealthrl.meaning.swaps import SHIFT_BELOW, Swap, swapped_words
from stealthrl.meaning.verdicts import rule_reasons
from stealthrl.records import Pair
from stealthrl.text import count_words

WORDS_PER_SWAP = 8  # Each swap is a small risk, so a text has only so many.
_SAME_STEM_LETTERS = 4
_WORDS_AROUND = 8  # Whose vectors a swap must leave as they were.
_CHARACTERS_AROUND = 300  # That the rules read with a swap, so that a long chunk costs no more than its length.
_INFLECTIONS = re.compile(r"ing$"), re.compile(r"(?:(?<![siu])s|^people|^children|men)$")
_TAKES_AN, _TAKES_A = re.compile(r"[ai]|o(?!ne|nce)|e(?!u)"), re.compile(r"[^aeiouh]")  # Others go by their sound.
_RESPELT = 0.8  # The word lists come from the web, and so let some typos through.
_CLOSED_CLASSES = """
    a an the this that these those i me my we us our you your he him his she her it its they them their who which what
    am is are was were be been being has have had do does did can could may might must shall should will would not no
    and or but nor so if as than because while when of to in on at by for from with without into onto over under
    about against between through up down out off across after along amid among around before behind beside beyond
    despite during except like near since toward towards unless until upon versus via whereas whether within although
"""
_GRAMMAR_WORDS = frozenset(_CLOSED_CLASSES.split())


def most_swaps(source: str) -> int:
    return math.ceil(count_words(source) / WORDS_PER_SWAP)


async def sure_swaps(gate: Gatekeeper, pairs: Sequence[Pair]) -> list[list[Swap]]:
    """For each pair, the swaps for a rarer word that break no rule and that the gate's model is sure of."""
    # A commoner word makes the text easier to detect, so it is a risk for nothing.
    proposed = [[each for each in swapped_words(pair) if _fits(each) and _rarity(each) >= 0] for pair in pairs]
    distinct = dict.fromkeys((pair.source, each) for pair, own in zip(pairs, proposed, strict=True) for each in own)
    asked = {key: _with_words_around(*key) for key in distinct if _keeps_the_rules(*key)}
    measured = await gate.measures(asked.values())
    sure = {key for key, pair in asked.items() if (measured[pair] or {}).get("shift", math.inf) < SHIFT_BELOW}
    return [[each for each in own if (pair.source, each) in sure] for pair, own in zip(pairs, proposed, strict=True)]


def rarest_first(swaps: Iterable[Swap]) -> list[Swap]:
    return sorted(dict.fromkeys(swaps), key=_rarity, reverse=True)


def added(source: str, kept: Sequence[Swap], more: Sequence[Swap]) -> list[Swap]:
    """The kept swaps, and as many more as the source has room for. A swap's neighbours stay."""
    swaps = list(kept)
    for each in more:
        if all(each.start > own.stop + 1 or own.start > each.stop + 1 for own in swaps):
            swaps.append(each)
    return swaps[: most_swaps(source)]


def _rarity(swap: Swap) -> float:
    return how_much_rarer(swap.new, than=swap.old)


def _keeps_the_rules(source: str, swap: Swap) -> bool:
    before, after = _around(source, swap)
    return not rule_reasons(Pair(before + swap.old + after, before + swap.new + after))


def _with_words_around(source: str, swap: Swap) -> Pair:
    before, after = (re.split(r"\s+", side) for side in _around(source, swap))
    # The pieces next to the swap are empty, or its punctuation.
    start, end = " ".join(before[-_WORDS_AROUND - 1 :]), " ".join(after[: _WORDS_AROUND + 1])
    return Pair(start + swap.old + end, start + swap.new + end)


def _around(source: str, swap: Swap) -> tuple[str, str]:
    return source[: swap.start][-_CHARACTERS_AROUND:], source[swap.stop :][:_CHARACTERS_AROUND]


def _fits(swap: Swap) -> bool:
    """Whether the swap leaves grammar and spelling alone. An NLI model is blind to them, and a detector is not."""
    old, new = swap.old.casefold(), swap.new.casefold()
    article = {"a": _TAKES_A, "an": _TAKES_AN}.get("".join(swap.before.casefold().split()[-1:]))
    return (
        old.isalpha()
        and new.isalpha()
        and _GRAMMAR_WORDS.isdisjoint((old, new))
        and not (old.startswith(new[:_SAME_STEM_LETTERS]) or new.startswith(old[:_SAME_STEM_LETTERS]))
        and SequenceMatcher(None, old, new).ratio() < _RESPELT
        and (swap.old.islower(), swap.old.istitle()) == (swap.new.islower(), swap.new.istitle())
        and all(bool(each.search(old)) == bool(each.search(new)) for each in _INFLECTIONS)
        and not (article and not article.match(new))
    )
