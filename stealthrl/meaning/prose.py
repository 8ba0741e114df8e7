"""What a rewrite adds that is no prose: markup, a chat model's asides, disguised letters, and lesser blemishes."""

import unicodedata
from collections import Counter

import regex

from stealthrl.text import WORD, ngrams, sentences

_REPLY = "(?:text|passage|version|paragraph|answer|output|summary|paraphrased?|rewrite|rewritten|rephrased)"
_NO_PROSE = regex.compile(
    r"(?i)</?\w{1,30}/?>|&#?\w{2,8};|[*#_`<>{}\[\]|\\^=@]|-{3,}|[!?]{4,}|(?![°©®™№])\p{So}"
    r"|\A\W*(?:sure[,.!]|okay[,.!]|(?:certainly|of course|absolutely)!|here you (?:go|are):)"
    rf"|\A[^\n.]{{0,80}}\b{_REPLY}(?: is| reads| below)?:"
    rf"|\A\W*(?:here|below)\b[^\n.]{{0,80}}\b{_REPLY}\b[^\n.]{{0,30}}:"
    r"|\b(?:paraphrased|rephrased|reworded|rewritten) (?:text|passage|version|paragraph|sentence)"
    r"|\b(?:let me know if|hope (?:this|that) helps|as an ai\b)"
)
# These change no fact, so the judge allows them. They fool detectors, so the reward does not.
_BLEMISHES = {
    "chat": r"(?i)\A\W*(?:certainly|of course|absolutely)[,.]|\b(?:paraphras|rephras|reword|rewrit|rewrote)\w*",
    "line break": r"\n+",
    "tilde": "~",
    "quoted whole": r"\A[\"“][^\"“”]*[\"”]\Z",
    "stray space": r"[ \t]{2,}|\t|\w [,.;:!?](?!\w)",
    "missing space": r"\p{Ll}{2}[,;!?]\p{L}|\p{Ll}{2}\.\p{Lu}\p{Ll}",
    "heaped punctuation": r"[,;:!?]{2,}|\.{2,}",
    "doubled word": r"(?i)\b(?!had|that)(\p{L}+) \1\b",
    "unfinished": r"[\p{L}\p{N},;:-]\Z",
}
_PATTERNS = {name: regex.compile(pattern) for name, pattern in _BLEMISHES.items()}
_SHOUTED = regex.compile(r"\b\p{Lu}{4,}\b")
_INVISIBLE = regex.compile(r"(?![ \t\r\n])[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Cf}\p{Co}\p{Z}\u2800]")
_ACCENTS = regex.compile(r"[\u0300-\u0314\u031b\u0323-\u0331]")
_ALPHABETS_ALIKE = {"LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE"}
# Latin letters that are neither an accented ASCII letter nor a look-alike of one.
_PLAIN_LETTERS = set("ßæÆœŒøØðÐþÞłŁđĐ")


def added_non_prose(source: str, text: str) -> list[str]:
    """The markup and the asides that the text has more of than its source. An aside counts as one in any words."""
    before, after = (_NO_PROSE.findall(side) for side in (source, text))
    added = Counter(map(_sort_of, after)) - Counter(map(_sort_of, before))
    return list(dict.fromkeys(each for each in after if _sort_of(each) in added))


def _sort_of(found: str) -> str:
    return "aside" if " " in found or found[0].isalpha() else found


def blemishes(source: str, text: str) -> list[str]:
    before, after = _counts(source.strip()), _counts(text.strip())
    found = list(after - before)
    return [*found, "capitals"] if set(_SHOUTED.findall(text)) - set(WORD.findall(source)) else found


def repeated_share(text: str) -> float:
    """The share of the text's word 4-grams that repeat an earlier one."""
    grams = ngrams(text, 4)
    return 1 - len(set(grams)) / len(grams) if grams else 0.0


def _counts(text: str) -> Counter[str]:
    counts = Counter({name: len(pattern.findall(text)) for name, pattern in _PATTERNS.items()})
    counts["small first letter"] = sum(sentence.split()[0].islower() for sentence in sentences(text))
    return counts


def added_disguises(source: str, text: str) -> list[str]:
    """The invisible characters, and the words spelt with look-alikes, that the text has and its source lacks."""
    invisible = Counter(_INVISIBLE.findall(text)) - Counter(_INVISIBLE.findall(source))
    characters, known_scripts = set(source), {"LATIN", *_scripts(source)}

    def is_disguised(word: str) -> bool:
        scripts = _scripts(word)
        if scripts - known_scripts or len(scripts & _ALPHABETS_ALIKE) > 1:
            return True
        return "LATIN" in scripts and any(char not in characters and not _is_plain(char) for char in word)

    return [*invisible, *filter(is_disguised, sorted(set(WORD.findall(text)) - set(WORD.findall(source))))]


def _scripts(text: str) -> set[str]:
    """The scripts that the text uses, by the first word of each letter's Unicode name, such as LATIN or FULLWIDTH."""
    letters = (char for char in set(text) if char.isalpha() or (char.isdecimal() and not char.isascii()))
    return {unicodedata.name(char, "").partition(" ")[0] for char in letters}


def _is_plain(char: str) -> bool:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", char))
    return bare.isascii() or bare in _PLAIN_LETTERS or unicodedata.category(char) == "No"
