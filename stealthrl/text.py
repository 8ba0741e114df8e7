"""Words, sentences, numbers and n-grams of a text."""

import regex
import sentencex

SHORT_TOKENS = 100  # RADAR's authors advise against scoring shorter texts.

WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_TOKEN = regex.compile(r"\w+|[^\w\s]")
_NUMBER = regex.compile(r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?")


def words(text: str) -> list[str]:
    return WORD.findall(text.casefold())


def count_words(text: str) -> int:
    """The length of a text, as every limit on words counts it."""
    return len(text.split())


def count_tokens(text: str) -> int:
    """Counts words and punctuation. A model's tokenizer finds a few more, so borderline texts count as short."""
    return len(_TOKEN.findall(text))


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in sentencex.segment("en", text) if WORD.search(sentence)]


def numbers(text: str) -> set[str]:
    return {number.replace(",", "") for number in _NUMBER.findall(text)}


def ngrams(text: str, length: int) -> list[tuple[str, ...]]:
    found = words(text)
    return [tuple(found[start : start + length]) for start in range(len(found) - length + 1)]


def copy_rate(source: str, text: str) -> float | None:
    """The share of the text's word trigrams that also occur in the source. None if it has none."""
    known, trigrams = set(ngrams(source, 3)), ngrams(text, 3)
    return sum(trigram in known for trigram in trigrams) / len(trigrams) if trigrams else None


def gist(text: str) -> str:
    """Normalises case, spacing and punctuation away, so that duplicate texts compare equal."""
    return " ".join(words(text))
