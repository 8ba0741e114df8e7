"""Finds, for each sentence of a rewrite and of its source, the sentences on the other side that should support it.

Sentences are matched by the words that they share, so they may be merged, split or reordered. The work grows in
proportion to the length of the texts.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from string import whitespace
from typing import Literal, NamedTuple

import regex

from stealthrl.meaning.lexicon import is_function_word
from stealthrl.records import Pair
from stealthrl.text import cut_if_long, sentences_with_spaces, words

Side = Literal["source", "text"]

_STEM_LETTERS = 5
_FUNCTION_WORD_WEIGHT = 0.15
_MIN_FURTHER_OVERLAP = 1.9  # Two content words. Fewer are shared by chance.
_MAX_SUPPORT = 4
_MAX_CANDIDATES = 40  # For each word. A common one suggests only the sentences near the expected place.
_CONTEXT_BEFORE, _CONTEXT_AFTER = 2, 1
_MAX_SENTENCE_WORDS = 120  # Every claim that it supports reads all of it, so text without full stops must be cut.
_PIECE_WORDS = 40  # Few enough for the sentences of the other side that may support one.
_BEFORE_LIST_ITEM = regex.compile(r"(?<=\n)(?=[ \t]*[-*\u2022] )")

_Stems = dict[str, float]  # With their weights.


class Claim(NamedTuple):
    """A sentence of one side, which should follow from the other side's `support`."""

    side: Side
    sentence: str
    support: tuple[str, ...]
    context: tuple[str, ...]  # The support with its neighbours, which may hold what a pronoun stands for.


def claims(pair: Pair) -> list[Claim]:
    """The text's claims, and then the source's. A sentence that both have word for word makes none."""
    source, text = map(split_sentences, pair)
    source_stems, text_stems = [*map(_stems, source)], [*map(_stems, text)]
    in_source, in_text = _matches(text_stems, source_stems), _matches(source_stems, text_stems)
    return [*_claims("text", text, source, in_source, in_text), *_claims("source", source, text, in_text, in_source)]


def split_sentences(text: str) -> list[str]:
    """The sentences, which together hold every character but the plain white space between them."""
    found = (sentence for item in _BEFORE_LIST_ITEM.split(text) for sentence in sentences_with_spaces(item))
    pieces = (piece for each in found for piece in cut_if_long(each, _PIECE_WORDS, _MAX_SENTENCE_WORDS))
    return [sentence for piece in pieces if (sentence := piece.strip(whitespace))]


def stem(word: str) -> str:
    return word[:_STEM_LETTERS]


def _claims(
    side: Side, own: Sequence[str], other: Sequence[str], forward: Sequence[list[int]], backward: Sequence[list[int]]
) -> Iterator[Claim]:
    shared, supports = set(own) & set(other), [dict.fromkeys(matched) for matched in forward]
    # A short sentence that was split off may share too little with its origin to be found from there.
    for index, matched in enumerate(backward):
        if matched and other[index] not in shared:
            supports[matched[0]][index] = None
    for sentence, found in zip(own, supports, strict=True):
        if sentence not in shared:
            support = sorted([*found][:_MAX_SUPPORT])
            around = {near for at in support for near in range(at - _CONTEXT_BEFORE, at + _CONTEXT_AFTER + 1)}
            context = (other[index] for index in sorted(around) if 0 <= index < len(other))
            yield Claim(side, sentence, tuple(other[index] for index in support), tuple(context))


def _stems(sentence: str) -> _Stems:
    return {stem(word): _FUNCTION_WORD_WEIGHT if is_function_word(word) else 1.0 for word in words(sentence)}


def _matches(own: Sequence[_Stems], other: Sequence[_Stems]) -> list[list[int]]:
    """For each sentence, the other side's best match, and then those that cover most of its remaining words."""
    holders = defaultdict(list)
    for index, stems in enumerate(other):
        for each in stems:
            holders[each].append(index)

    def best_match(stems: _Stems, expected: float) -> tuple[int, float]:
        overlap = Counter({min(max(0, round(expected)), len(other) - 1): 0.0})
        for each, weight in stems.items():
            first = max(0, bisect(holders[each], expected) - _MAX_CANDIDATES // 2)
            overlap.update(dict.fromkeys(holders[each][first : first + _MAX_CANDIDATES], weight))
        return max(overlap.items(), key=lambda item: item[1] + 1 / (1 + abs(item[0] - expected)))

    found: list[list[int]] = [[] for _ in own]
    for position, (remaining, matched) in enumerate(zip(own, found, strict=True)):
        while other and len(matched) < _MAX_SUPPORT:
            index, overlap = best_match(remaining, (position + 0.5) * len(other) / len(own) - 0.5)
            if matched and overlap < _MIN_FURTHER_OVERLAP:
                break
            matched.append(index)
            remaining = {each: weight for each, weight in remaining.items() if each not in other[index]}
    return found
