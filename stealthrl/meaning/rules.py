"""Applies every rule that needs no model to a rewrite. The judge and the reward's gate both start from these."""

from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from stealthrl.meaning import lexicon
from stealthrl.meaning.alignment import Claim, split_sentences
from stealthrl.meaning.facts import Vocabulary, changed_facts
from stealthrl.meaning.prose import added_disguises, added_non_prose
from stealthrl.records import Pair
from stealthrl.text import words

Breach = tuple[str, Claim, str]  # The kind of fault, where it is, and the words at fault.

_CONTRACTION_OR_ACRONYM = regex.compile(r"\b(?:\w+n['\u2019]t|\p{Lu}{2,5})\b")  # The word lists have few of these.
_MIN_WORDS_TO_TELL_LANGUAGE = 8
_MIN_WORDS_TO_REPEAT = 4  # Dialogue repeats shorter sentences.
_MOST_NAMED = 20  # Of each kind of mark, so that a long text that is full of them is refused quickly.


def breaches(pair: Pair, claims: Sequence[Claim]) -> Iterator[Breach]:
    of_source, of_text = map(Vocabulary, pair)
    for claim in claims:
        other = of_source if claim.side == "text" else of_text
        yield from ((kind, claim, found) for kind, found in changed_facts(claim, other))
    rewritten = [claim for claim in claims if claim.side == "text"]
    yield from _of_words(pair, rewritten, of_source)
    yield from _of_form(pair, rewritten)


def _of_words(pair: Pair, rewritten: Sequence[Claim], known: Vocabulary) -> Iterator[Breach]:
    """New words that are of another language, or of none."""
    in_source, in_text = map(words, pair)
    language = lexicon.language_of(in_source)
    if language is None:
        # Jargon has no known language either, but its rewrite keeps most of its words.
        is_new = 2 * sum(map(known.has_word, in_text)) < len(in_text)
        if is_new and len(in_source) >= _MIN_WORDS_TO_TELL_LANGUAGE and lexicon.language_of(in_text):
            yield from (("language", claim, "") for claim in rewritten)
        return
    for claim in rewritten:
        for word in words(_CONTRACTION_OR_ACRONYM.sub("", claim.sentence)):
            if word.isalpha() and not known.has_word(word):
                if lexicon.is_foreign(word, language):
                    yield "language", claim, word
                elif not lexicon.exists(word, language):
                    yield "unknown word", claim, word


def _of_form(pair: Pair, rewritten: Sequence[Claim]) -> Iterator[Breach]:
    for kind, marks in (("no prose", added_non_prose(*pair)), ("disguise", added_disguises(*pair))):
        for mark in marks[:_MOST_NAMED]:
            holder = next((claim for claim in rewritten if mark in claim.sentence), Claim("text", mark, (), ()))
            yield kind, holder, mark
    before, after = (Counter(split_sentences(side)) for side in pair)
    for sentence, count in after.items():
        if count > max(1, before[sentence]) and len(words(sentence)) >= _MIN_WORDS_TO_REPEAT:
            yield "repetition", Claim("text", sentence, (), ()), ""
