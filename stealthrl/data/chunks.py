"""Cuts a text between sentences into chunks that the policy takes one at a time, and joins their rewrites."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import regex

from stealthrl.config import RolloutConfig
from stealthrl.records import Record
from stealthrl.text import can_cut_between, count_words, cut_if_long, sentences_with_spaces

MIN_WORDS = 10  # Detectors do not score less, so a shorter chunk is merged with its neighbour.

_WORDS_PER_TOKEN = 0.7
_PASSAGE_WORDS = 120  # A max_new_tokens too low for a passage this long asks for short samples, not for chunks.
# A blank line, or a line that ends with a sentence. Any other line break only wraps the text.
_PARAGRAPH_END = regex.compile(
    r"""(?<=\n[ \t\r]*\n|[\p{Sentence_Terminal}:]["'\p{Pf})\u300d\u300f\uff09]*[ \t\r]*\n)"""
)


@dataclass(frozen=True)
class Chunk:
    text: str
    before: str = ""  # White space, and paragraphs too short to rewrite, such as a heading.
    after: str = ""


def chunks_for(text: str, rollout: RolloutConfig) -> list[Chunk]:
    """Cuts a text to suit the rollout's limits. Without `part_words`, it stays whole if its rewrite should fit."""
    new_tokens = rollout.usual_new_tokens
    window = int(min(max(_WORDS_PER_TOKEN * new_tokens, _PASSAGE_WORDS), 0.6 * rollout.max_prompt_tokens))
    window = max(window, 2 * MIN_WORDS)
    if rollout.part_words:
        return chunks_of(text, rollout.part_words, max(window, rollout.part_words))
    if count_words(text) <= window:
        return [Chunk(text)]
    # Half as many words as there is room for tokens, since a rewrite can be longer than its source.
    return chunks_of(text, max(min(new_tokens, rollout.max_prompt_tokens) // 2, 2 * MIN_WORDS), window)


def chunks_of(text: str, max_words: int, longest_sentence: int | None = None) -> list[Chunk]:
    """Cuts a text into chunks of about `max_words`, at sentence ends and at the end of each long paragraph.

    Only a sentence of more than `longest_sentence` words is cut between words.
    """
    if count_words(text) <= max_words:
        return [Chunk(text)]
    chunks, gap = [], ""
    paragraphs = _paragraphs(text.strip())
    for piece in chain.from_iterable(_pieces(each, max_words, longest_sentence) for each in paragraphs):
        if count_words(piece) >= MIN_WORDS:
            chunks.append(Chunk(piece.strip(), gap + piece[: len(piece) - len(piece.lstrip())]))
            gap = piece[len(piece.rstrip()) :]
        else:
            gap += piece
    return [*chunks[:-1], replace(chunks[-1], after=gap)] if chunks else [Chunk(text)]


def joined(chunks: Sequence[Chunk], rewrites: Sequence[str]) -> str:
    pairs = zip(chunks, rewrites, strict=True)
    return "".join(chunk.before + rewrite + chunk.after for chunk, rewrite in pairs).strip()


def split_record(source: Record, rollout: RolloutConfig) -> list[Record]:
    chunks = chunks_for(source.text, rollout)
    if len(chunks) == 1:
        return [replace(source, text=chunks[0].text)]
    return [replace(source, id=f"{source.id}#{number}", text=chunk.text) for number, chunk in enumerate(chunks, 1)]


def _paragraphs(text: str) -> Iterator[str]:
    """Splits a text into paragraphs. Consecutive short ones, as in a dialogue, count as one."""
    for is_short, run in groupby(_PARAGRAPH_END.split(text), lambda each: count_words(each) < MIN_WORDS):
        paragraphs = list(run)
        yield from ["".join(paragraphs)] if is_short else paragraphs


def _pieces(paragraph: str, max_words: int, longest_sentence: int | None) -> list[str]:
    """Packs a paragraph's sentences into pieces of about `max_words`, which concatenate to the paragraph."""
    packed: list[list[str]] = []
    count = 0  # The words of the last piece.
    for whole in sentences_with_spaces(paragraph):
        for sentence in cut_if_long(whole, max_words, longest_sentence):
            more = count_words(sentence)
            if packed and not can_cut_between(packed[-1][-1], sentence):
                more -= 1  # Its first word continues the piece's last.
            elif not packed or (count >= MIN_WORDS and count + more > max_words):
                packed.append([])
                count = 0
            packed[-1].append(sentence)
            count += more
    pieces = list(map("".join, packed))
    if len(pieces) > 1 and count_words(pieces[-1]) < MIN_WORDS:
        pieces[-2:] = ["".join(pieces[-2:])]
    return pieces
