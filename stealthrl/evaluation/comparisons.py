"""Two detectors side by side, on the original texts that both have scored."""

from dataclasses import dataclass

import numpy as np

from stealthrl.bootstrap import Estimate
from stealthrl.evaluation.analysis import Analysis, known_to_all, rate_difference
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import Table


@dataclass(frozen=True)
class Comparison:
    """Paired differences, each the first detector's figure minus the second's. Rates are by target."""

    first: Scorecard
    second: Scorecard
    auroc: Estimate
    tpr: dict[str, Estimate]
    fpr: dict[str, Estimate]
    flips: dict[str, np.ndarray]  # The texts that one flags and the other does not.


def compare(analysis: Analysis, first: Scorecard, second: Scorecard) -> Comparison:
    table, original = analysis.table, analysis.table.original
    scored = known_to_all(analysis.rows, first.original, second.original)
    tpr, fpr, flips = {}, {}, {}
    for target in (target for target in first.thresholds if target in second.thresholds):
        rows = _rated_by_both(table, (first, second), target, scored)
        if not len(rows):
            lacking = first.thresholds[target].lacking or second.thresholds[target].lacking
            tpr[target] = fpr[target] = Estimate(reason=lacking if len(scored) else "No text is scored by both.")
        else:
            tpr[target] = rate_difference(first.tpr(original, target, rows), second.tpr(original, target, rows))
            fpr[target] = rate_difference(first.fpr(target, rows), second.fpr(target, rows))
        flips[target] = rows[(first.flagged(original, target) != second.flagged(original, target))[rows]]
    auroc = first.auroc(original, scored).minus(second.auroc(original, scored))
    return Comparison(first, second, auroc, tpr, fpr, flips)


def _rated_by_both(table: Table, cards: tuple[Scorecard, Scorecard], target: str, rows: np.ndarray) -> np.ndarray:
    """Those of the scored rows that count towards both detectors' rates."""
    for card in cards:
        rows = known_to_all(rows, card.thresholds[target].by_text)
        rows = np.union1d(rows[table.texts.is_ai[rows]], card.tested_humans(target, rows))
    return rows
