"""Finds tested texts whose scores are in the calibration file too, where no text or document shows it.

Equal ids prove nothing, as two files may each count from 1, and rounded scores often coincide. So rows count as copies
only if far more of them match than chance explains.
"""

import numpy as np
from scipy.special import bdtrc

from stealthrl.evaluation.table import Texts

_SAME_SCORE = 1e-5  # Scoring a text again can change the last digits.
_BY_CHANCE = 1e-4


def copied_rows(texts: Texts, scores: np.ndarray) -> np.ndarray:
    """Marks the tested human texts that a calibration row repeats."""
    is_human = ~texts.is_ai & ~np.isnan(scores)
    tested, calibrating = np.flatnonzero(is_human & texts.in_data), np.flatnonzero(is_human & ~texts.in_data)
    copied = np.zeros(len(scores), dtype=bool)
    if len(tested) and len(calibrating):
        copied[_same_id_and_score(texts, scores, tested, calibrating)] = True
        if not texts.has_ids:
            copied[tested[_same_score(scores[tested], scores[calibrating])]] = True
    return copied


def _same_id_and_score(texts: Texts, scores: np.ndarray, tested: np.ndarray, calibrating: np.ndarray) -> list[int]:
    by_id = {texts.ids[row]: row for row in tested.tolist()}
    twins = [(row, by_id[texts.ids[row]]) for row in calibrating.tolist() if texts.ids[row] in by_id]
    same = [twin for row, twin in twins if abs(scores[row] - scores[twin]) < _SAME_SCORE]
    _, counts = np.unique((scores[tested] / _SAME_SCORE / 2).round(), return_counts=True)
    return same if _beyond_chance(len(same), len(twins), np.square(counts / len(tested)).sum()) else []


def _same_score(tested: np.ndarray, calibrating: np.ndarray) -> np.ndarray:
    values, counts = np.unique(tested, return_counts=True)
    # A new text repeats a known score about as often as a known one does (Good and Turing). The rest is a margin.
    repeats = counts[counts > 1].sum() / len(tested)
    chance = repeats + 4 * np.sqrt(2 * (repeats + 1 / len(tested)) / len(tested))
    return np.isin(tested, calibrating) & _beyond_chance(np.isin(calibrating, values).sum(), len(calibrating), chance)


def _beyond_chance(matches: int, tries: int, chance: float) -> bool:
    return bool(matches and chance < 1 and bdtrc(matches - 1, tries, chance) < _BY_CHANCE)
