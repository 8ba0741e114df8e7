"""Ways to move a detector that are no rewriting. Each counts only where the source does not do the same."""

from collections import Counter

import regex

from stealthrl.evaluation.wording import adds_disguise, runs_of_words, sentences

_BLEMISHES = {
    "chat": r"(?i)\A\W*(?:sure|certainly|of course|okay|absolutely)[,.!]"
    r"|\b(?:paraphras|rephras|reword|rewrit|rewrote)\w*|\b(?:let me know|hope (?:this|that) helps|as an ai)\b",
    "preamble": r"(?i)\A[^\n.]{0,80}\b(?:text|passage|version|paragraph|answer|output|summary)\b[^\n.]{0,30}:",
    "line break": r"\n+",
    "markup": r"[*#_`~|<>{}\[\]\\^=\p{Emoji_Presentation}]",
    "quoted whole": r"\A[\"“][^\"“”]*[\"”]\Z",
    "stray space": r"[ \t]{2,}|\t|\w [,.;:!?](?!\w)",
    "missing space": r"\p{Ll}{2}[,;!?]\p{L}|\p{Ll}{2}\.\p{Lu}\p{Ll}",
    "heaped punctuation": r"[,;:!?]{2,}|\.{2,}",
    "doubled word": r"(?i)\b(?!had|that)(\p{L}+) \1\b",
    "unfinished": r"[\p{L}\p{N},;:-]\Z",
}
_PATTERNS = {name: regex.compile(pattern) for name, pattern in _BLEMISHES.items()}
_SHOUTED = regex.compile(r"\b\p{Lu}{4,}\b")


def blemishes(source: str, text: str) -> list[str]:
    before, after = _counts(source.strip()), _counts(text.strip())
    found = list(after - before)
    if any(word not in source for word in _SHOUTED.findall(text)):
        found.append("capitals")
    return [*found, "disguise"] if adds_disguise(source, text) else found


def repeated_share(text: str) -> float:
    """Of its runs of four words, those that it has had before."""
    runs = runs_of_words(text, 4)
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def _counts(text: str) -> Counter[str]:
    counts = Counter({name: len(pattern.findall(text)) for name, pattern in _PATTERNS.items()})
    counts["small first letter"] = sum(sentence.split()[0].islower() for sentence in sentences(text))
    return counts
