"""Cuts a text into passages of whole sentences."""

from collections.abc import Iterator

import regex

from stealthrl.config.data import PrepareConfig
from stealthrl.data.parts import with_spaces
from stealthrl.data.sources import derive_seed

_FINISHED = regex.compile(r"""[\p{Sentence_Terminal}\u2026]["'\p{Pf}\p{Pe}]*$""")


def passages_of(text: str, settings: PrepareConfig) -> Iterator[str]:
    """Line breaks go, as some sets have them under one label only. Lengths are spread, so that they can be matched."""
    words: list[str] = []
    sentences = list(_sentences(" ".join(text.split()), settings.skip_words))
    for index, sentence in enumerate(sentences):
        words += sentence
        if len(words) > settings.max_words:
            words = list(sentence) if len(sentence) <= settings.max_words else []
        wanted = settings.min_words + derive_seed(words[:8]) % (settings.max_words - settings.min_words + 1)
        can_grow = index + 1 < len(sentences) and len(words) + len(sentences[index + 1]) <= settings.max_words
        if len(words) >= (wanted if can_grow else settings.min_words):
            yield " ".join(words)
            words = []


def _sentences(line: str, skip_words: int) -> Iterator[list[str]]:
    """Without a last one that a length limit cut off."""
    pending, seen, total = "", 0, len(line.split())
    for piece in with_spaces(f"{line} "):
        if not (pending := pending + piece).endswith(" "):
            continue
        words, pending = pending.split(), ""
        is_last = (seen := seen + len(words)) == total
        if words and seen - len(words) >= skip_words and (not is_last or _FINISHED.search(words[-1])):
            yield words
