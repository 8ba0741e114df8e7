"""What can be told of a rewrite from its characters alone."""

import random
import unicodedata
from collections import Counter

import regex
import sentencex

SHORT_TOKENS = 100  # RADAR's authors advise against judging less.

_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_TOKEN = regex.compile(r"\w+|[^\w\s]")
_NUMBER = regex.compile(r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?")
_INVISIBLE = regex.compile(r"(?![ \t\r\n])[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Cf}\p{Co}\p{Z}\u2800]")
_ACCENTS = regex.compile(r"[\u0300-\u0314\u031b\u0323-\u0331]")
_ALPHABETS_ALIKE = {"LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE"}
# Latin letters that no accent makes, and that look like no other.
_PLAIN_LETTERS = set("ßæÆœŒøØðÐþÞłŁđĐ")
_CYRILLIC_TWINS = dict(zip("aceijopsxy", "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443", strict=True))


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def count_tokens(text: str) -> int:
    """Words and punctuation marks. A model's tokenizer gives a few more, so a doubtful text counts as short."""
    return len(_TOKEN.findall(text))


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in sentencex.segment("en", text) if _WORD.search(sentence)]


def numbers(text: str) -> set[str]:
    return {number.replace(",", "") for number in _NUMBER.findall(text)}


def runs_of_words(text: str, length: int) -> list[tuple[str, ...]]:
    found = words(text)
    return [tuple(found[start : start + length]) for start in range(len(found) - length + 1)]


def copy_rate(source: str, text: str) -> float | None:
    """The share of the text's word triples that stand in the source."""
    known, triples = set(runs_of_words(source, 3)), runs_of_words(text, 3)
    return sum(triple in known for triple in triples) / len(triples) if triples else None


def adds_disguise(source: str, text: str) -> bool:
    """Whether the text has invisible characters, or words spelt with look-alikes, that the source has not."""
    if Counter(_INVISIBLE.findall(text)) - Counter(_INVISIBLE.findall(source)):
        return True
    known_scripts = {"LATIN", *_scripts(source)}
    for word in set(_WORD.findall(text)) - set(_WORD.findall(source)):
        scripts = _scripts(word)
        if scripts - known_scripts or len(scripts & _ALPHABETS_ALIKE) > 1:
            return True
        if "LATIN" in scripts and any(char not in source and not _is_plain(char) for char in word):
            return True
    return False


def _scripts(text: str) -> set[str]:
    """The first word of a character's name, which also sets apart the FULLWIDTH and MATHEMATICAL alphabets."""
    letters = (char for char in set(text) if char.isalpha() or (char.isdecimal() and not char.isascii()))
    return {unicodedata.name(char, "").partition(" ")[0] for char in letters}


def _is_plain(char: str) -> bool:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", char))
    return bare.isascii() or bare in _PLAIN_LETTERS or unicodedata.category(char) == "No"


def with_homoglyphs(text: str, share: float, seed: int) -> str:
    """Swaps that share of the letters that have a Cyrillic twin, and at least one."""
    places = [place for place, char in enumerate(text) if char in _CYRILLIC_TWINS]
    chosen = set(random.Random(seed).sample(places, min(len(places), max(1, round(share * len(places))))))
    return "".join(_CYRILLIC_TWINS[char] if place in chosen else char for place, char in enumerate(text))
