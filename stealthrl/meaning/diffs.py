"""A rewrite beside its source, as reports show it: with its changes and its refused sentences marked."""

import difflib
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby

import regex

from stealthrl.meaning.verdicts import Reason
from stealthrl.messages import counted

MAX_SHOWN_CHARACTERS = 3000
INVISIBLE_MARK = "\u00a6"
REASONS_SHOWN = 8

_WORDS_SHOWN = 5
_QUOTED_CHARACTERS = 50
_INVISIBLE = regex.compile(r"[\u200b\u2060\ufeff\u00ad\r]")
_TOKEN = regex.compile(r"\s*(?:[\w\u00a6]+|\S)")

Marked = list[tuple[str, bool, bool]]  # Runs of text, whether each is a change, and whether it was refused.


def mark_changes(source: str, text: str, reasons: Sequence[Reason] = ()) -> tuple[Marked, Marked]:
    """Both texts, word by word. Invisible characters get a mark, and white space counts unless it is one space."""
    old, new = (_TOKEN.findall(_visible(shortened(side))) for side in (source, text))
    keys = ([token[1:] if token[0] == " " else token for token in side] for side in (old, new))
    blocks = difflib.SequenceMatcher(None, next(keys), next(keys), autojunk=False).get_matching_blocks()
    same_old = {index for block in blocks for index in range(block.a, block.a + block.size)}
    same_new = {index for block in blocks for index in range(block.b, block.b + block.size)}
    return (
        _runs(old, same_old, _places(source, (each for reason in reasons for each in reason["source"]))),
        _runs(new, same_new, _places(text, (each for reason in reasons for each in reason["text"]))),
    )


def quoted(reason: Reason) -> str:
    """The words at fault, or else the opening of the reason's sentence."""
    sentence = next(iter(reason["text"] or reason["source"]), "")
    words = ", ".join(reason["words"][:_WORDS_SHOWN])
    return _visible(words or sentence[:_QUOTED_CHARACTERS] + "\u2026" * (len(sentence) > _QUOTED_CHARACTERS))


def shortened(text: str) -> str:
    more = len(text) - MAX_SHOWN_CHARACTERS
    return f"{text[:MAX_SHOWN_CHARACTERS]} [{counted(more, 'more character')} in samples.jsonl]" if more > 0 else text


def _places(text: str, sentences: Iterable[str]) -> set[int]:
    """The offsets of these sentences' characters, in the part of the text that is shown."""
    starts = {sentence: text.find(sentence, 0, MAX_SHOWN_CHARACTERS + len(sentence)) for sentence in sentences}
    spans = ((start, start + len(sentence)) for sentence, start in starts.items() if start >= 0)
    return {at for start, end in spans for at in range(start, min(end, MAX_SHOWN_CHARACTERS))}


def _runs(tokens: Sequence[str], same: set[int], refused: set[int]) -> Marked:
    ends = accumulate(map(len, tokens))
    marks = [(index not in same, end - 1 in refused) for index, end in enumerate(ends)]
    runs = groupby(zip(tokens, marks, strict=True), key=lambda each: each[1])
    return [("".join(token for token, _ in run), is_changed, is_refused) for (is_changed, is_refused), run in runs]


def _visible(text: str) -> str:
    return _INVISIBLE.sub(INVISIBLE_MARK, text)
