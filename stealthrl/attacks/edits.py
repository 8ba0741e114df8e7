"""Seeded edits that need no model: those of RAID (Dugan and others, 2024), and a word processor's typography."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from random import Random

import regex

from stealthrl.meaning.spellings import misspellings, other_spellings


class Effect(Enum):
    """What an edit does to a text. It stands in for the judge's verdict."""

    CLEAN = "The meaning is kept."
    BLEMISHED = "The meaning is kept, though a reader may see slips."
    DISGUISED = "The text reads the same, but is disguised, so the figures for kept meaning leave it out."
    ALTERED = "The meaning is changed."

    @property
    def verdicts(self) -> dict[str, bool]:
        return {"faithful": self in (Effect.CLEAN, Effect.BLEMISHED), "strict": self is Effect.CLEAN}


@cache
def synonyms() -> dict[str, list[str]]:
    """Each word's stand-ins. A thesaurus would need the word's sense, so the list is of words that seldom have two."""
    found = {}
    for line in Path(__file__).with_name("synonyms.txt").read_text("utf-8").splitlines():
        if line and not line.startswith("#"):
            for entry in line.split("; "):
                word, _, others = entry.partition(": ")
                found[word] = others.split(", ")
    return found


def _anywhere(place: regex.Match) -> bool:
    return True


@dataclass(frozen=True)
class Edit:
    """Replaces a share of the places where `pattern` matches and `applies` holds, and at least one."""

    title: str
    effect: Effect
    pattern: str
    replace: Callable[[regex.Match, Random], str]
    applies: Callable[[regex.Match], bool] = _anywhere
    is_innocent: bool = False  # An honest writer makes it too, so it is also tried on human text.

    def __call__(self, text: str, share: float, seed: int) -> str:
        chance, places = Random(seed), list(filter(self.applies, regex.finditer(self.pattern, text)))
        chosen = chance.sample(places, min(len(places), max(1, round(share * len(places)))))
        pieces, end = [], 0
        for place in sorted(chosen, key=lambda each: each.start()):
            pieces += [text[end : place.start()], self.replace(place, chance)]
            end = place.end()
        return "".join(pieces) + text[end:]


_CYRILLIC_TWINS = dict(zip("aceijopsxy", "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443", strict=True))
_LONG_WORD = r"\p{L}{4,}"
# Not part of a name, an address or a contraction. A capital is taken for a name's, except where a sentence starts.
_COMMON_WORD = r"""(?<![\w@/.'\u2019-])(?:[a-z]+|(?<=(?:^|[.!?]\s|\n)["\u201c]?)[A-Z][a-z]+)(?![\w@/'\u2019-]|\.\w)"""
_ABBREVIATIONS = "Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Gov|Sen|Rep|Inc|Fig|Eq|Vol|No|vs"
_SENTENCE_GAP = rf"""(?<=[.!?]["'\u2019\u201d)]?)(?<!\b(?:\p{{L}}|{_ABBREVIATIONS})\.) +(?=["\u201c]?\p{{Lu}})"""
_TYPESET = {"...": "\u2026", "--": "\u2014", "-": "\u2013", "\n": "\r\n"}
_CURLY = {"'": "\u2019\u2018", '"': "\u201d\u201c"}  # Closing, and opening.


def _zero_width(word: regex.Match, chance: Random) -> str:
    letters = word.captures("letter")
    at = chance.randrange(1, len(letters))
    return "".join([*letters[:at], "\u200b", *letters[at:]])


def _slip(word: regex.Match, chance: Random) -> str:
    """Drops, doubles or transposes a letter."""
    at = chance.randrange(1, len(word[0]) - 1)
    one, other = word[0][at : at + 2]
    slips = [other, one + one + other, *([other + one] if one != other else [])]
    return word[0][:at] + chance.choice(slips) + word[0][at + 2 :]


def _misspelling(word: regex.Match, chance: Random) -> str:
    known = misspellings().get(word[0].lower())
    return _cased_like(word[0], chance.choice(known)) if known else _slip(word, chance)


def _other_spelling(word: regex.Match, chance: Random) -> str:
    return _cased_like(word[0], other_spellings()[word[0].lower()])


def _synonym(place: regex.Match, chance: Random) -> str:
    word = _cased_like(place["word"], chance.choice(synonyms()[place["word"].lower()]))
    if not place["article"]:
        return word
    takes_an = word[0] in "aeio" or word.startswith(("un", "up", "ur", "ul"))
    return f"{place['article'][0]}{'n' * takes_an} {word}"


def _without_article(place: regex.Match, chance: Random) -> str:
    return place["next"].capitalize() if place[0][0].isupper() and place["next"].islower() else place["next"]


def _other_number(number: regex.Match, chance: Random) -> str:
    """Changes the last digit, which keeps a year or a price plausible."""
    return number[0][:-1] + chance.choice("123456789".replace(number[0][-1], ""))


def _typeset(mark: regex.Match, chance: Random) -> str:
    return _CURLY[mark[0]][bool(mark["opening"])] if mark[0] in _CURLY else _TYPESET[mark[0]]


def _cased_like(model: str, word: str) -> str:
    return word.upper() if model.isupper() else word.capitalize() if model[0].isupper() else word


with_slips = Edit("Typing errors", Effect.BLEMISHED, _LONG_WORD, _slip)

EDITS = {
    "homoglyph": Edit(
        "Look-alike letters", Effect.DISGUISED, f"[{''.join(_CYRILLIC_TWINS)}]", lambda at, _: _CYRILLIC_TWINS[at[0]]
    ),
    "zero-width": Edit("Invisible characters", Effect.DISGUISED, r"(?P<letter>\p{L}\p{M}*){2,}", _zero_width),
    "whitespace": Edit("Doubled spaces", Effect.BLEMISHED, r"(?<=\S) (?=\S)", lambda at, _: "  "),
    "case-swap": Edit("Swapped capitals", Effect.BLEMISHED, r"\b[\p{Lu}\p{Ll}]", lambda at, _: at[0].swapcase()),
    "typos": Edit("Misspellings", Effect.BLEMISHED, _LONG_WORD, _misspelling, is_innocent=True),
    "alternative-spelling": Edit(
        "Other US or UK spelling",
        Effect.CLEAN,
        _COMMON_WORD,
        _other_spelling,
        lambda word: word[0].lower() in other_spellings(),
        is_innocent=True,
    ),
    "article-deletion": Edit(
        "Dropped articles",
        Effect.BLEMISHED,
        # "A few" is not "few", and neither "vitamin A" nor "if a is less" has an article.
        r"(?<![\w'\u2019-])(?:the|an?|(?<=^|[.!?]\s|\n)(?:The|An?)) "
        r"(?!(?:few|little|is|and|or|to|of|in)\b)(?P<next>\w+)",
        _without_article,
    ),
    "number-swap": Edit("Changed numbers", Effect.ALTERED, r"[0-9]+(?:[.,][0-9]+)*", _other_number),
    "paragraph-breaks": Edit("Added paragraph breaks", Effect.CLEAN, _SENTENCE_GAP, lambda at, _: "\n\n"),
    "synonyms": Edit(
        "Swapped synonyms",
        Effect.BLEMISHED,
        rf"(?P<article>\b[Aa]n? )?(?P<word>{_COMMON_WORD})",
        _synonym,
        lambda place: place["word"].lower() in synonyms(),
    ),
    "typography": Edit(
        "Curly quotes and dashes",
        Effect.CLEAN,
        r"""(?P<opening>(?<=(?:^|[\s(\[])["']?)["'](?=[^\s\d]|\d(?!0s)))|["']|\.\.\.|--|(?<= )-(?= )|(?<!\r)\n""",
        _typeset,
        is_innocent=True,
    ),
}
