"""Thresholds, rates and evasion, with intervals from a bootstrap over documents.

Every statistic here is a vector: its value on the data, then on each resample. Training uses it with no resamples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from stealthrl.messages import percent

CAUGHT = np.inf  # The score of a rewrite that is too short to judge: it has evaded nothing.

# Beyond this many, documents are resampled in random bundles, which caps the cost and leaves the variance unchanged.
_MAX_UNITS = 2000
_FEW_DOCUMENTS = 30  # A bootstrap of fewer cannot see how alike the texts of one document are.
_ROWS_AT_ONCE = 1024
_Z = 1.959964  # The normal quantile of a 95% interval.


@dataclass(frozen=True)
class Estimate:
    """A number with its 95% interval and the count of texts behind it, or the reason why there is none."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    count: int = 0
    reason: str | None = None
    resamples: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False, compare=False)
    trials: int = 0  # Of a rate: how many of its texts count as independent.

    @classmethod
    def of(cls, resamples: np.ndarray, count: int) -> "Estimate":
        value, drawn = float(resamples[0]), resamples[np.isfinite(resamples)]
        low, high = np.percentile(drawn, [2.5, 97.5]).tolist()
        return cls(value, (min(low, value), max(high, value)), count, resamples=resamples)

    def at_least_as_wide_as(self, low: float, high: float) -> "Estimate":
        own_low, own_high = self.interval or (low, high)
        return replace(self, interval=(min(low, own_low), max(high, own_high)))

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference. Its interval is paired, as both estimates come from the same resamples."""
        if self.value is None or other.value is None:
            return Estimate(reason=self.reason or other.reason)
        return Estimate.of(self.resamples - other.resamples, min(self.count, other.count))


def with_range(figure: Estimate) -> str:
    if figure.value is None or figure.interval is None:
        return "not measured"
    return f"{percent(figure.value)} ({percent(figure.interval[0])} to {percent(figure.interval[1])})"


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    centre, spread = share + _Z**2 / (2 * count), _Z * (share * (1 - share) / count + (_Z / count / 2) ** 2) ** 0.5
    return max(0.0, (centre - spread) / (1 + _Z**2 / count)), min(1.0, (centre + spread) / (1 + _Z**2 / count))


def allowed_above(rows: Any, target_fpr: float) -> Any:
    """How many of that many human rows may lie above a threshold. It takes a number or an array."""
    return np.floor(target_fpr * rows + 1e-9)  # 0.29 * 100 is just under 29.


def threshold_at(human_scores: Sequence[float], target_fpr: float) -> float:
    """The threshold for a false positive rate, without its resamples."""
    rows = np.arange(len(human_scores))
    return Resampler(rows).threshold(rows, np.array(human_scores, dtype=float), target_fpr).item()


class Resampler:
    """A Poisson bootstrap: a resample takes each document a random number of times. All statistics share the draws."""

    def __init__(self, documents: np.ndarray, resamples: int = 0, seed: int = 0) -> None:
        random, count = np.random.default_rng(seed), int(documents.max()) + 1
        units = min(count, _MAX_UNITS)
        self.width = resamples + 1
        self._documents = documents
        self._unit = random.permutation(count)[documents] % units
        self._weights = np.hstack([np.ones((units, 1)), random.poisson(1, (units, resamples))])

    def total(self, rows: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        by_unit = np.bincount(self._unit[rows], values, minlength=len(self._weights))
        # A sparse product skips the units that have no row, and needs no threads, which stall on a busy machine.
        used = np.flatnonzero(by_unit)
        return (sparse.csr_array((by_unit[used], used, [0, len(used)]), (1, len(by_unit))) @ self._weights)[0]

    def mean(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return _divide(self.total(rows, values), self.total(rows))

    def count_above(self, rows: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """How many of the rows lie strictly above the threshold, which differs from resample to resample."""
        distinct, rank = np.unique(thresholds, return_inverse=True)
        passed, level = np.unique(np.searchsorted(distinct, scores), return_inverse=True)
        shape = (len(passed), len(self._weights))
        by_level = sparse.csr_array((np.ones(len(rows)), (level, self._unit[rows])), shape) @ self._weights
        return (by_level * (passed[:, None] > rank)).sum(0)

    def evasions(
        self, rows: np.ndarray, before: np.ndarray, after: np.ndarray, counts: np.ndarray, thresholds: np.ndarray
    ) -> np.ndarray:
        """Two sums: the rows whose rewrite evades, and the rows that are flagged before rewriting.

        A rewrite evades if its source is flagged, it is not, and it `counts`: for example, the judge finds it faithful.
        """
        flagged = self.count_above(rows, before, thresholds)
        not_evaded = self.count_above(rows, np.where(counts, np.minimum(before, after), before), thresholds)
        return np.stack([flagged - not_evaded, flagged])

    def threshold(self, rows: np.ndarray, scores: np.ndarray, share: float) -> np.ndarray:
        """The lowest of the scores that at most `share` of the rows lie strictly above."""
        order = np.argsort(-scores, kind="stable")
        allowed = allowed_above(self.total(rows), share)
        position, above = np.zeros(self.width, dtype=int), np.zeros(self.width)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            running = above + self._weights[self._unit[rows[order[start : start + _ROWS_AT_ONCE]]]].cumsum(0)
            position += (running <= allowed).sum(0)
            above = running[-1]
            if (above > allowed).all():
                break
        # A resample that drew none of the rows keeps the data's own threshold.
        return scores[order[np.where(position < len(rows), position, position[0])]]

    def rate(self, hits: np.ndarray, out_of: np.ndarray, rows: np.ndarray) -> Estimate:
        """The share `hits / out_of`. Its interval covers Wilson's, as a bootstrap of few hits is too narrow."""
        figure = Estimate.of(_divide(hits, out_of), len(rows))
        share, documents = hits[0] / out_of[0], self.documents(rows)
        trials = len(rows) if 0 < share < 1 and documents >= _FEW_DOCUMENTS else documents
        return replace(figure, trials=trials).at_least_as_wide_as(*wilson_interval(share, trials))

    def documents(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self._documents[rows])))


def _divide(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below != 0)
