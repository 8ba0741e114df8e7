"""Words, sentences, numbers and n-grams of a text, in any script.

White space separates words. In the scripts that are written without it, ICU's dictionaries find them.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

import chardet
import regex
import sentencex
from icu4py.breakers import WordBreaker

SHORT_TOKENS = 100  # RADAR's authors advise against scoring shorter texts.

WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_TOKEN = regex.compile(r"\w+|[^\w\s]")
_WORD_WITH_SPACES = regex.compile(r"\G\s*+\S+\s*")

_CJK_LETTERS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\uff70\uff9e\uff9f"
_CJK_PUNCTUATION = r"\u3001-\u303f\uff01\uff08\uff09\uff0c\uff0e\uff1a\uff1b\uff1f\uff61"
# Line_Break=SA is Thai, Lao, Khmer, Burmese and their relatives.
_UNSPACED_SCRIPTS = rf"{_CJK_LETTERS}\p{{Line_Break=SA}}\p{{Tibetan}}\p{{Yi}}\p{{Javanese}}\p{{Balinese}}"
_UNSPACED_LETTER = rf"[[{_UNSPACED_SCRIPTS}]&&[\p{{L}}\p{{M}}]]"
_UNSPACED = regex.compile(rf"(?V1)[{_UNSPACED_LETTER}{_CJK_PUNCTUATION}]")
# Unicode blocks without any of them. `re` passes over these many times faster than `regex` tests a property.
_ONLY_SPACED = re.compile(r"[\0-\u0dff\u1b80-\u3000]*+")
# A run of such letters with its punctuation, which belongs to the first or the last word.
_UNSPACED_RUN = (
    rf"""[\p{{Ps}}\p{{Pi}}"']{{0,3}}(?P<letters>{_UNSPACED_LETTER}[{_UNSPACED_LETTER}\p{{M}}]{{0,1000}})"""
    r"[[\p{P}\p{Cf}]--[\p{Ps}\p{Pi}]]*"
)
# A Chinese or Japanese name in spaced text stays one word. Its spaces are on one side at least.
_PUNCTUATION = rf"[\p{{P}}--[{_CJK_PUNCTUATION}]]{{0,3}}"
_NAME = rf"{_PUNCTUATION}[{_CJK_LETTERS}]{{1,6}}{_PUNCTUATION}"
_RUN_OR_NAME = regex.compile(rf"(?V1)(?<=\s){_NAME}(?!\S)|\A{_NAME}(?=\s)|{_UNSPACED_RUN}")
_LONGEST_WORD = 20  # Characters. ICU leaves a run whole if it has no dictionary for the script.
_THREE_LETTERS = regex.compile(r"\X{1,3}")
_SPACE_BY_UNSPACED = regex.compile(rf"(?V1)(?<={_UNSPACED_LETTER}) | (?={_UNSPACED_LETTER})")
_CJK = f"[{_CJK_LETTERS}{_CJK_PUNCTUATION}]"
_LINE_END_BY_CJK = regex.compile(rf"(?<={_CJK}\p{{P}}{{0,3}})\n|\n(?=\p{{P}}{{0,3}}{_CJK})")

_KHMER_OR_TIBETAN_STOP = r"\u17d4\u17d5\u0f0d-\u0f11"
_STOP = rf"""[\p{{Sentence_Terminal}}{_KHMER_OR_TIBETAN_STOP}\u2026]["'\p{{Pf}}\p{{Pe}}]*"""
_THAI_OR_LAO = r"[[\p{Thai}\p{Lao}]&&[\p{Lo}\p{M}]]"  # They end a sentence with a space, and often with no mark.
_FINISHED = regex.compile(rf"(?rV1)(?:{_STOP}|{_THAI_OR_LAO})\Z")
_END_THAT_SENTENCEX_MISSES = regex.compile(
    rf"(?V1)(?<=[{_KHMER_OR_TIBETAN_STOP}])\s*+(?=\p{{L}})|(?<={_THAI_OR_LAO})\s++(?={_THAI_OR_LAO})"
)
_BLOCK_CHARACTERS = 4000
_BLOCK = regex.compile("|".join(rf"(?s:.{{1,{_BLOCK_CHARACTERS}}}){end}" for end in (r"\Z", _STOP, r"\s", "")))
_OPENING, _CLOSING = regex.compile(r"[\p{Pi}\p{Ps}]"), regex.compile(r"[\p{Pf}\p{Pe}]")
_MANY = 1000
_ONLY_ENGLISH = {"the", "and", "that", "with", "it", "you", "they", "this", "have", "not", "his", "she", "are", "from"}


def words(text: str) -> list[str]:
    """A text's words for comparing: in lower case, and without punctuation."""
    return WORD.findall(_spaced(text).casefold())


def count_words(text: str) -> int:
    """The length of a text, as every limit on words counts it."""
    return len(_spaced(text).split())


def count_tokens(text: str) -> int:
    """Counts words and punctuation. A model's tokenizer finds a few more, so borderline texts count as short."""
    return len(_TOKEN.findall(_spaced(text)))


def words_with_spaces(text: str) -> list[str]:
    """Splits a text into the words that `count_words` counts, each with the white space after it."""
    return [word for piece in _split_unspaced(text) for word in _WORD_WITH_SPACES.findall(piece)]


def cut_if_long(sentence: str, piece_words: int, longest: int | None) -> list[str]:
    """Cuts a sentence of more than `longest` words into pieces, which concatenate to it."""
    if longest is None or len(spaced := words_with_spaces(sentence)) <= longest:
        return [sentence]
    return ["".join(spaced[start : start + piece_words]) for start in range(0, len(spaced), piece_words)]


def can_cut_between(before: str, after: str) -> bool:
    """Whether two consecutive sentences can stand apart. In a spaced script that takes a space: `a.b` is one word."""
    return before[-1].isspace() or _has_unspaced(before[-4:] + after[:2])


def on_one_line(text: str) -> str:
    """Turns each run of white space into one space. In Chinese and Japanese, line ends and indents leave none."""
    if _is_mainly_unspaced(text):
        text = _LINE_END_BY_CJK.sub("", re.sub(r"\s+", lambda gap: "\n" if gap[0].strip(" ") else " ", text))
    return " ".join(text.split())


def sentences(text: str) -> list[str]:
    found = [sentence for block in _blocks(text) for sentence in sentencex.segment("en", block)]
    if _has_unspaced(text):
        found = [each for sentence in found for each in _END_THAT_SENTENCEX_MISSES.split(sentence)]
    return [sentence.strip() for sentence in found if WORD.search(sentence)]


def sentences_with_spaces(paragraph: str) -> list[str]:
    """Splits a paragraph into sentences, each with the white space after it. Line ends only wrap the text."""
    line = regex.sub(r"[\r\n]", " ", paragraph)
    starts, end = [], 0
    for sentence in sentences(line):
        if (start := line.find(sentence, end)) >= 0:
            starts.append(start)
            end = start + len(sentence)
    return [paragraph[start:stop] for start, stop in pairwise([0, *starts[1:], len(line)])]


def is_finished(sentence: str) -> bool:
    """Whether a sentence ends as a whole one does, and so was not cut off."""
    return bool(_FINISHED.match(sentence.rstrip()))


def is_english(text: str) -> bool:
    """By its commonest words, or else by chardet, which alone mistakes one English passage in seven hundred."""
    found = words(text)
    has_common_words = 20 * sum(word in _ONLY_ENGLISH for word in found) > len(found)
    return has_common_words or chardet.detect(text.encode(errors="replace"))["language"] == "en"


def ngrams(text: str, length: int) -> list[tuple[str, ...]]:
    found = words(text)
    return [tuple(found[start : start + length]) for start in range(len(found) - length + 1)]


def copy_rate(source: str, text: str) -> float | None:
    """The share of the text's word trigrams that also occur in the source. None if it has none."""
    known, trigrams = set(ngrams(source, 3)), ngrams(text, 3)
    return sum(trigram in known for trigram in trigrams) / len(trigrams) if trigrams else None


def gist(text: str) -> str:
    """Normalises case, spacing and punctuation away, so that duplicate texts compare equal."""
    plain = " ".join(WORD.findall(text.casefold()))  # Splits depend on this, so it uses no dictionary that may change.
    return _SPACE_BY_UNSPACED.sub("", plain) if _is_mainly_unspaced(plain) else plain


def _has_unspaced(text: str) -> bool:
    return not text.isascii() and not _ONLY_SPACED.fullmatch(text) and bool(_UNSPACED.search(text))


def _is_mainly_unspaced(text: str) -> bool:
    """Whether such a script is the text's own, and not only quoted in it. Its words have fewer letters."""
    return _has_unspaced(text) and 4 * len(_UNSPACED.findall(text)) > len(text)


def _spaced(text: str) -> str:
    """The text with a space between all its words."""
    return " ".join(_split_unspaced(text)) if _has_unspaced(text) else text


def _split_unspaced(text: str) -> list[str]:
    """Splits a text wherever two words meet without white space."""
    if not _has_unspaced(text):
        return [text]
    edges = dict.fromkeys(edge for run in _RUN_OR_NAME.finditer(text) if run["letters"] for edge in _word_edges(run))
    cuts = (at for at in edges if 0 < at < len(text) and not (text[at - 1].isspace() or text[at].isspace()))
    return [text[start:stop] for start, stop in pairwise([0, *cuts, len(text)])]


def _word_edges(run: regex.Match) -> Iterator[int]:
    yield run.start()
    at = run.start("letters")
    for found in WordBreaker(run["letters"], "und"):
        for word in [found] if len(found) <= _LONGEST_WORD else _THREE_LETTERS.findall(found):
            at += len(word)
            yield at if at < run.end("letters") else run.end()


def _blocks(text: str) -> list[str]:
    """Cuts at sentence ends a text that takes sentencex quadratic time: one without spaces, or with unclosed quotes."""
    if len(text) <= _BLOCK_CHARACTERS:
        return [text]
    unspaced, opening, closing = (len(each.findall(text)) for each in (_UNSPACED, _OPENING, _CLOSING))
    is_slow = max(unspaced, opening - closing) > _MANY
    return _BLOCK.findall(text) if is_slow else [text]
