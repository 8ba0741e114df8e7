"""Resamples a fine-tuning's human rows, so that they are as formal as its AI rows.

In most data the models write more formally than the people. A detector learns that first, and then accuses scholars.
"""

import statistics
from collections.abc import Sequence

import numpy as np

from stealthrl.records import Record
from stealthrl.text import words

_BANDS = 8


def formality(text: str) -> float:
    """The mean length of its words, which takes no word list."""
    return statistics.fmean([len(word) for word in words(text)] or [0])


def expected_draws(rows: Sequence[Record], max_ratio: float) -> np.ndarray:
    """How often an epoch draws each row. An AI row is drawn once, and a human row once on average."""
    values, is_ai = np.array([formality(row.text) for row in rows]), np.array([row.label == "ai" for row in rows])
    bands = np.searchsorted(np.quantile(values, np.arange(1, _BANDS) / _BANDS), values)
    ai, human = (np.bincount(bands[own], minlength=_BANDS)[bands[~is_ai]] / own.sum() for own in (is_ai, ~is_ai))
    ratios, draws = np.clip(ai / human, 1 / max_ratio, max_ratio), np.ones(len(rows))
    draws[~is_ai] = ratios / ratios.mean()
    return draws


def drawn(expected: np.ndarray, offset: float) -> list[int]:
    """Systematic sampling from an offset in [0, 1): each index, its expected number of times, rounded either way."""
    places = np.searchsorted(expected.cumsum(), np.arange(len(expected)) + offset, side="right")
    return places.clip(max=len(expected) - 1).tolist()
