"""Finds the words and short phrases that a rewrite replaces in place, so that each can be judged by itself.

Among a whole sentence's changes an NLI model overlooks one near word. Between two neighbours a side it often does not.
"""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

import regex

from stealthrl.meaning.alignment import Claim, stem
from stealthrl.meaning.lexicon import is_function_word
from stealthrl.records import Pair
from stealthrl.text import words

_TOKEN = regex.compile(r"\w+(?:['\u2019-]\w+)*|[^\w\s]")
_NEIGHBOURS = 2
_MAX_TOKENS = 3
_MIN_SHARED = 0.5  # In a freer rewrite, what stands in a phrase's place is seldom its counterpart.

_Tokens = list[regex.Match]


class Swap(NamedTuple):
    """A span of the source and what replaces it, with the tokens on either side."""

    start: int
    old: str
    new: str
    before: str
    after: str

    @property
    def stop(self) -> int:
        return self.start + len(self.old)

    @property
    def in_context(self) -> Pair:
        return Pair(*(" ".join(f"{self.before}{each}{self.after}".split()) for each in (self.old, self.new)))


def swapped_phrases(claim: Claim) -> list[Swap]:
    """The short phrases that a rewritten sentence replaces and not just moves, if it otherwise follows its source."""
    source = " ".join(claim.support)
    old, new, matcher = _compared(source, claim.sentence)
    if claim.side != "text" or matcher.ratio() < _MIN_SHARED:
        return []
    in_source, in_text = _content(source), _content(claim.sentence)
    found = (
        _swap(old, start, stop, claim.sentence[new[first].start() : new[last - 1].end()])
        for change, start, stop, first, last in matcher.get_opcodes()
        if change == "replace" and max(stop - start, last - first) <= _MAX_TOKENS
    )
    return [
        each
        for each in found
        if words(each.old) and words(each.new) and not (_content(each.old) & in_text or _content(each.new) & in_source)
    ]


def swapped_words(pair: Pair) -> Iterator[Swap]:
    """Each word of the source that one other word replaces, between two that stay."""
    old, new, matcher = _compared(*pair)
    for change, start, stop, first, last in matcher.get_opcodes():
        if change == "replace" and stop - start == last - first == 1:
            yield _swap(old, start, stop, new[first][0])


def with_swaps(source: str, swaps: Iterable[Swap]) -> str:
    for swap in sorted(swaps, reverse=True):
        source = source[: swap.start] + swap.new + source[swap.stop :]
    return source


def _compared(source: str, text: str) -> tuple[_Tokens, _Tokens, SequenceMatcher]:
    old, new = (list(_TOKEN.finditer(each)) for each in (source, text))
    before, after = ([token[0].casefold() for token in each] for each in (old, new))
    return old, new, SequenceMatcher(None, before, after, autojunk=False)


def _swap(tokens: _Tokens, start: int, stop: int, new: str) -> Swap:
    first, last = start, stop
    while first > max(0, start - _NEIGHBOURS) and tokens[first - 1][0] not in ".!?":
        first -= 1
    while last < min(len(tokens), stop + _NEIGHBOURS) and tokens[last - 1][0] not in ".!?":
        last += 1
    source, begins, ends = tokens[start].string, tokens[start].start(), tokens[stop - 1].end()
    before, after = source[tokens[first].start() : begins], source[ends : tokens[last - 1].end()]
    return Swap(begins, source[begins:ends], new, before, after)


def _content(text: str) -> set[str]:
    return {stem(word) for word in words(text) if not is_function_word(word)}
