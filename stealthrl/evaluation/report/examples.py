"""The texts that a report shows: the most wrongly accused, rewrites beside their sources, and flipped verdicts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stealthrl.evaluation.comparisons import Comparison
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import SHORT, Method, Table
from stealthrl.evaluation.thresholds import as_score
from stealthrl.meaning.diffs import REASONS_SHOWN, mark_changes, quoted, shortened

_ACCUSED_SHOWN = 5
_SHOWN_PER_KIND = 2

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
                yield (
                    _described(table, row)
                    | shown
                    | {"scores": scores, "reasons": [(each["kind"], quoted(each)) for each in reasons[:REASONS_SHOWN]]}
                )


def _score(card: Scorecard, score: float) -> str:
    """A score on the scale of the detector's threshold."""
    return f"{as_score(card.detector, score):.5g}" if np.isfinite(score) else "none"


def _described(table: Table, row: int) -> Example:
    values = {name: column.values[column.codes[row]] for name, column in table.texts.columns.items()}
    tags = [value for name, value in values.items() if value and (name != "length" or value == SHORT)]
    return {"id": table.texts.ids[row], "tags": tags, "text": shortened(table.original.texts.get(row, ""))}
