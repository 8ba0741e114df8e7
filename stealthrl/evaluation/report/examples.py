"""The texts that a report shows: the most wrongly accused, rewrites beside their sources, and flipped verdicts."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import regex

from stealthrl.evaluation.comparisons import Comparison
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import SHORT, Method, Table
from stealthrl.evaluation.thresholds import as_score
from stealthrl.meaning.verdicts import Reason
from stealthrl.messages import counted

MAX_SHOWN_CHARACTERS = 3000
INVISIBLE_MARK = "\u00a6"

_ACCUSED_SHOWN = 5
_SHOWN_PER_KIND = 2
_REASONS_SHOWN = 8
_WORDS_SHOWN = 5
_QUOTED_CHARACTERS = 50
_INVISIBLE = regex.compile(r"[\u200b\u2060\ufeff\u00ad\r]")
_TOKEN = regex.compile(r"\s*(?:[\w\u00a6]+|\S)")

Marked = list[tuple[str, bool, bool]]  # Runs of text, whether each is a change, and whether the judge refused it.
Example = dict[str, Any]


def most_accused(table: Table, card: Scorecard, target: str) -> Iterator[Example]:
    """The human texts whose scores lie furthest above their threshold, or nearest below it."""
    rows, threshold = np.flatnonzero(card.humans), card.thresholds[target].by_text
    margins = card.original[rows] - np.nan_to_num(threshold[rows], nan=np.inf if np.isfinite(threshold).any() else 0)
    for row in rows[np.argsort(-margins, kind="stable")[:_ACCUSED_SHOWN]].tolist():
        score = card.original[row]
        yield _described(table, row) | {"score": _score(card, score), "is_flagged": score > threshold[row]}


def flipped(table: Table, comparison: Comparison, target: str) -> Iterator[tuple[str, Scorecard, int, list[Example]]]:
    """For each label and each detector, the texts that only it flags: their count, and the first few."""
    rows, cards = comparison.flips[target], (comparison.first, comparison.second)
    for label, has_label in (("Human", ~table.texts.is_ai), ("AI", table.texts.is_ai)):
        for card in cards:
            own = rows[(has_label & card.flagged(table.original, target))[rows]]
            shown = [
                _described(table, row) | {"scores": [_score(each, each.original[row]) for each in cards]}
                for row in own[:_SHOWN_PER_KIND].tolist()
            ]
            yield label, card, len(own), shown


def rewrites(table: Table, card: Scorecard, method: Method, target: str) -> Iterator[Example]:
    """A method's first few rewrites of each outcome, so that none is cherry-picked. An edit's are all alike."""
    unknown = np.full(len(method.present), np.nan)
    faithful, strict = (method.measures.get(name, unknown) for name in ("faithful", "strict"))
    was, now = card.flagged(table.original, target), card.flagged(method, target)
    is_ai, evades = table.texts.is_ai, table.texts.is_ai & was & ~now
    outcomes = {"Gets past": evades}
    if not method.effect:
        outcomes = {
            "Gets past, and passes the strict test of meaning": evades & (strict == 1),
            "Gets past with the meaning kept": evades & (faithful == 1) & (strict != 1),
            "Gets past, but the judge refuses it": evades & (faithful == 0),
            "Gets past; its meaning was not judged": evades & np.isnan(faithful),
        }
    outcomes |= {"A human text that the edit gets flagged": ~is_ai & ~was & now, "Still caught": is_ai & was & now}
    if not method.effect or not (is_ai & was).any():
        outcomes["Not flagged even before rewriting"] = is_ai & ~was
    for outcome, has_it in outcomes.items():
        rows = np.flatnonzero(has_it & ~np.isnan(card.scores(method)))
        for row in rows[: _SHOWN_PER_KIND if was[rows].any() and not method.effect else 1].tolist():
            if row in method.texts and row in table.original.texts:
                reasons = method.reasons.get(row, [])
                source, text = mark_changes(table.original.texts[row], method.texts[row], reasons)
                scores = [_score(card, own[row]) for own in (card.original, card.scores(method))]
                shown = {"outcome": outcome, "outcome_count": len(rows), "source": source, "text": text}
                yield _described(table, row) | shown | {"scores": scores, "reasons": _in_words(reasons)}


def mark_changes(source: str, text: str, reasons: Sequence[Reason] = ()) -> tuple[Marked, Marked]:
    """Both texts, word by word. Invisible characters get a mark, and white space counts unless it is one space."""
    old, new = (_TOKEN.findall(_visible(_shortened(side))) for side in (source, text))
    keys = ([token[1:] if token[0] == " " else token for token in side] for side in (old, new))
    blocks = difflib.SequenceMatcher(None, next(keys), next(keys), autojunk=False).get_matching_blocks()
    same_old = {index for block in blocks for index in range(block.a, block.a + block.size)}
    same_new = {index for block in blocks for index in range(block.b, block.b + block.size)}
    return (
        _runs(old, same_old, _places(source, (each for reason in reasons for each in reason["source"]))),
        _runs(new, same_new, _places(text, (each for reason in reasons for each in reason["text"]))),
    )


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


def _in_words(reasons: Sequence[Reason]) -> list[tuple[str, str]]:
    """Each reason's kind, with the words at fault or else the opening of its sentence."""

    def where(reason: Reason) -> str:
        sentence = next(iter(reason["text"] or reason["source"]), "")
        words = ", ".join(reason["words"][:_WORDS_SHOWN])
        return _visible(words or sentence[:_QUOTED_CHARACTERS] + "\u2026" * (len(sentence) > _QUOTED_CHARACTERS))

    return [(reason["kind"], where(reason)) for reason in reasons[:_REASONS_SHOWN]]


def _visible(text: str) -> str:
    return _INVISIBLE.sub(INVISIBLE_MARK, text)


def _score(card: Scorecard, score: float) -> str:
    """A score on the scale of the detector's threshold."""
    return f"{as_score(card.detector, score):.5g}" if np.isfinite(score) else "none"


def _shortened(text: str) -> str:
    more = len(text) - MAX_SHOWN_CHARACTERS
    return f"{text[:MAX_SHOWN_CHARACTERS]} [{counted(more, 'more character')} in samples.jsonl]" if more > 0 else text


def _described(table: Table, row: int) -> Example:
    values = {name: column.values[column.codes[row]] for name, column in table.texts.columns.items()}
    tags = [value for name, value in values.items() if value and (name != "length" or value == SHORT)]
    return {"id": table.texts.ids[row], "tags": tags, "text": _shortened(table.original.texts.get(row, ""))}
