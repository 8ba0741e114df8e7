"""Finds the words and short phrases that a rewrite replaces in place, so that each can be judged by itself.

Among a whole sentence's changes an NLI model overlooks one near word. Among a few words it often does not.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

import regex

from stealthrl.meaning.alignment import Claim, stem
from stealthrl.meaning.lexicon import is_function_word
from stealthrl.records import Pair
from stealthrl.text import words

# What `rollout.word_swaps` asks of a swap. They were chosen for the gate's default model.
SURE_ABOVE = 0.97
SHIFT_BELOW = 0.18

_TOKEN = regex.compile(r"\d+(?:[.,]\d+)+|\w+(?:['\u2019-]\w+)*|[^\w\s]")
_PRONOUN = regex.compile(r"(?i)it|its|he|him|his|she|her|they|them|their|this|these")
_NEIGHBOURS = 2
_MAX_TOKENS = 3
_MAX_COMPARED = 2000  # Tokens. Only data without spaces has so many in a sentence, and a diff is not linear.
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
    if claim.side != "text":
        return []
    old, new, changes = _compared(" ".join(claim.support), claim.sentence)
    if 2 * (len(old) - sum(stop - start for start, stop, _, _ in changes)) < _MIN_SHARED * (len(old) + len(new)):
        return []
    lost, gained = _stems_of(old, (each[:2] for each in changes)), _stems_of(new, (each[2:] for each in changes))
    found = []
    for start, stop, first, last in changes:
        size = max(stop - start, last - first)
        if start < stop and first < last and size <= _MAX_TOKENS:
            swap = _swap(old, start, stop, claim.sentence[new[first].start() : new[last - 1].end()])
            own_lost, own_gained = _stems_of(old, [(start, stop)]), _stems_of(new, [(first, last)])
            # One word for another is asked even if they start alike, as "internal" and "international" do.
            moved_to, moved_from = (gained - own_gained, lost - own_lost) if size == 1 else (gained, lost)
            if _can_stand_alone(swap) and not (own_lost & moved_to or own_gained & moved_from):
                found.append(swap)
    return found


def swapped_words(pair: Pair) -> Iterator[Swap]:
    """Each word of the source that one other word replaces, alone or in a run of two."""
    old, new, changes = _compared(*pair)
    for start, stop, first, last in changes:
        if stop - start == last - first <= 2:
            yield from (_swap(old, at, at + 1, word[0]) for at, word in enumerate(new[first:last], start))


def with_swaps(source: str, swaps: Iterable[Swap]) -> str:
    for swap in sorted(swaps, reverse=True):
        source = source[: swap.start] + swap.new + source[swap.stop :]
    return source


def _compared(source: str, text: str) -> tuple[_Tokens, _Tokens, list[tuple[int, int, int, int]]]:
    """Both sides' tokens, and where each change starts and stops in them."""
    old, new = (list(_TOKEN.finditer(each)) for each in (source, text))
    if max(len(old), len(new)) > _MAX_COMPARED:
        return old, new, [(0, len(old), 0, len(new))]
    before, after = ([token[0].casefold() for token in each] for each in (old, new))
    # From 200 tokens, difflib does not look for the commonest ones, which would take cubic time.
    opcodes = SequenceMatcher(None, before, after, autojunk=True).get_opcodes()
    return old, new, [each[1:] for each in opcodes if each[0] != "equal"]


def _swap(tokens: _Tokens, start: int, stop: int, new: str) -> Swap:
    first, last = start, stop
    while first > max(0, start - _NEIGHBOURS) and tokens[first - 1][0] not in ".!?":
        first -= 1
    while last < min(len(tokens), stop + _NEIGHBOURS) and tokens[last - 1][0] not in ".!?":
        last += 1
    source, begins, ends = tokens[start].string, tokens[start].start(), tokens[stop - 1].end()
    before, after = source[tokens[first].start() : begins], source[ends : tokens[last - 1].end()]
    return Swap(begins, source[begins:ends], new, before, after)


def _can_stand_alone(swap: Swap) -> bool:
    """Whether both sides have words, and more than a pronoun, which takes other sentences to explain."""
    return all(words(side) and not _PRONOUN.fullmatch(side) for side in (swap.old, swap.new))


def _stems_of(tokens: _Tokens, spans: Iterable[tuple[int, int]]) -> Counter[str]:
    text = " ".join(token[0] for start, stop in spans for token in tokens[start:stop])
    return Counter(stem(word) for word in words(text) if not is_function_word(word))
