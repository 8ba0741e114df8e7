"""Which words exist, and in which language, by wordfreq's lists. Frequencies are on the Zipf scale: log10 a billion."""

import math
from collections.abc import Collection
from functools import cache
from statistics import fmean

from stealthrl.meaning.spellings import misspellings

# Those that a model slips into from English. Another script needs no list to be seen.
_LANGUAGES = ("en", "de", "es", "fr", "it", "nl", "pt")
_FUNCTION_WORD = 5.9  # About the hundred commonest words.
_RUNNING_TEXT = 3.7  # The least mean frequency of a text's words in its own language.
_AT_HOME = 3.5  # A word this common in a language is one of its own, as "pour" is in English.
_FOREIGN_GAP = 2.5


def is_function_word(word: str) -> bool:
    return _zipf(word, "en") > _FUNCTION_WORD


def how_much_rarer(word: str, than: str) -> float:
    """The difference of two English words' frequencies."""
    return _zipf(than.casefold(), "en") - _zipf(word.casefold(), "en")


def language_of(words: Collection[str]) -> str | None:
    """The language in which the words are commonest. None if it is not one with a list."""
    spelt = [word for word in words if word.isalpha()] or [""]
    frequency, language = max((fmean(_zipf(word, each, "small") for word in spelt), each) for each in _LANGUAGES)
    return language if frequency > _RUNNING_TEXT else None


def is_foreign(word: str, language: str) -> bool:
    own = _zipf(word, language)
    return own < _AT_HOME and any(_zipf(word, other, "small") > own + _FOREIGN_GAP for other in _LANGUAGES)


def exists(word: str, language: str) -> bool:
    """Whether the word is in use. The lists come from the web, so they hold the common misspellings too."""
    return _zipf(word, language) > 0 and not (language == "en" and word in _misspelt())


def _zipf(word: str, language: str, size: str = "large") -> float:
    frequency = _frequencies(language, size).get(word)
    return math.log10(frequency) + 9 if frequency else 0.0


@cache
def _frequencies(language: str, size: str) -> dict[str, float]:
    from wordfreq import get_frequency_dict  # Slow to import, and most commands judge nothing.

    return get_frequency_dict(language, size)


@cache
def _misspelt() -> set[str]:
    return {wrong for spellings in misspellings().values() for wrong in spellings}
