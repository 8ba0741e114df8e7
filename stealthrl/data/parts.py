"""Cuts a text between sentences into parts that the policy takes one at a time, and joins their rewrites."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import regex

from stealthrl.evaluation.wording import sentences
from stealthrl.records import Record

MIN_WORDS = 10  # Detectors give no score to less, so a shorter part goes with its neighbour.

# A blank line, or a line that ends with a sentence. Any other line break only wraps the text.
_PARAGRAPH_END = regex.compile(r"""(?<=\n[ \t\r]*\n|[\p{Sentence_Terminal}:]["'\p{Pf})]*[ \t\r]*\n)""")


@dataclass(frozen=True)
class Part:
    text: str
    before: str = ""  # White space, and paragraphs too short to rewrite, such as a heading.
    after: str = ""


def parts_of(text: str, max_words: int | None) -> list[Part]:
    """No part crosses a paragraph's end. One sentence is never cut, however long."""
    if max_words is None or len(text.split()) <= max_words:
        return [Part(text)]
    parts, gap = [], ""
    for piece in chain.from_iterable(_pieces(each, max_words) for each in _PARAGRAPH_END.split(text.strip())):
        if len(piece.split()) >= MIN_WORDS:
            parts.append(Part(piece.strip(), gap + piece[: len(piece) - len(piece.lstrip())]))
            gap = piece[len(piece.rstrip()) :]
        else:
            gap += piece
    return [*parts[:-1], replace(parts[-1], after=gap)] if parts else [Part(text)]


def joined(parts: Sequence[Part], rewrites: Sequence[str]) -> str:
    return "".join(part.before + rewrite + part.after for part, rewrite in zip(parts, rewrites, strict=True)).strip()


def in_parts(source: Record, max_words: int | None) -> list[Record]:
    parts = parts_of(source.text, max_words)
    if len(parts) == 1:
        return [replace(source, text=parts[0].text)]
    return [replace(source, id=f"{source.id}#{number}", text=part.text) for number, part in enumerate(parts, start=1)]


def _pieces(paragraph: str, max_words: int) -> list[str]:
    """They add up to the paragraph."""
    pieces: list[str] = []
    for sentence in _with_their_spaces(paragraph):
        if pieces and _go_together(pieces[-1], sentence, max_words):
            pieces[-1] += sentence
        else:
            pieces.append(sentence)
    if len(pieces) > 1 and len(pieces[-1].split()) < MIN_WORDS:
        pieces[-2:] = ["".join(pieces[-2:])]
    return pieces


def _go_together(piece: str, sentence: str, max_words: int) -> bool:
    count = len(piece.split())
    return count < MIN_WORDS or count + len(sentence.split()) <= max_words or not piece[-1].isspace()


def _with_their_spaces(paragraph: str) -> Iterator[str]:
    line = regex.sub(r"[\r\n]", " ", paragraph)
    starts, end = [], 0
    for sentence in sentences(line):
        if (start := line.find(sentence, end)) >= 0:
            starts.append(start)
            end = start + len(sentence)
    return (paragraph[start:stop] for start, stop in pairwise([0, *starts[1:], len(line)]))
