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
_MIN_WORDS_TO_REPEAT = 4  # Dialogue may say a shorter sentence once more.
_POINTS_BACK = regex.compile(r"(?:It|Its|He|His|She|Her|They|Their|This|These|That|Those)\b")
_MOST_NAMED = 20  # Of each kind of mark, so that a long text that is full of them is refused quickly.


def breaches(pair: Pair, claims: Sequence[Claim]) -> Iterator[Breach]:
    of_source, of_text = map(Vocabulary, pair)
    for claim in claims:
        other = of_source if claim.side == "text" else of_text
        yield from ((kind, claim, found) for kind, found in changed_facts(claim, other))
    rewritten = [claim for claim in claims if claim.side == "text"]
    yield from _of_words(pair, rewritten, of_source)
    yield from _of_form(pair, rewritten)
    yield from _of_pronouns(pair, rewritten)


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
        if count > max(1, before[sentence]) + (len(words(sentence)) < _MIN_WORDS_TO_REPEAT):
            yield "repetition", Claim("text", sentence, (), ()), ""


def _of_pronouns(pair: Pair, rewritten: Sequence[Claim]) -> Iterator[Breach]:
    """Sentences that were moved to where their opening pronoun stands for something else."""
    support = {claim.sentence: claim.support for claim in rewritten}
    in_source, in_text = map(_antecedents, pair)
    taken = {(pronoun, named) for pronoun, (named, _) in in_source.values()}
    for sentence, (pronoun, before) in in_text.items():
        origins = support.get(sentence, (sentence,))
        was = {each for origin in origins if origin in in_source for each in in_source[origin][1]}
        now = {origin for each in before for origin in support.get(each, (each,))}
        # A reworded sentence has often been fitted to its new place, so it takes a known rival for its pronoun.
        if was and was.isdisjoint(now) and (sentence in in_source or any((pronoun, each) in taken for each in now)):
            yield "pronoun", Claim("text", sentence, origins, ()), pronoun


def _antecedents(text: str) -> dict[str, tuple[str, tuple[str, str]]]:
    """For each sentence that opens with a pronoun: that pronoun, and the sentences that it may point back to.

    Those are the last one that opened without a pronoun, and the one just before.
    """
    found, named, previous = {}, "", ""
    for sentence in split_sentences(text):
        if pronoun := _POINTS_BACK.match(sentence):
            found[sentence] = pronoun[0], (named, previous)
        else:
            named = sentence
        previous = sentence
    return found
