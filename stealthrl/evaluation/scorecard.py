"""One detector's figures, for any method and any part of the texts. `rows` always names that part."""

import numpy as np

from stealthrl.data.cells import UNTOUCHED
from stealthrl.evaluation.calibration import Threshold, thresholds
from stealthrl.evaluation.resampling import Figure, Resampler, wilson_interval
from stealthrl.evaluation.table import CAUGHT, Detector, Method, Table


class Scorecard:
    def __init__(
        self, table: Table, detector: Detector, calibrates: np.ndarray, domains: np.ndarray, resampler: Resampler
    ) -> None:
        self.detector = detector
        self.untouched = table.untouched.scores[detector.name]
        self.thresholds = thresholds(detector, self.untouched, calibrates, domains, resampler)
        self.humans = table.texts.in_data & ~table.texts.is_ai & ~np.isnan(self.untouched)
        # A text that is too short even untouched is left out, and its rewrite must not come in as caught.
        left_out = table.untouched.present & np.isnan(self.untouched)
        self._scores = {
            method.name: np.where(left_out & (scores == CAUGHT), np.nan, scores)
            for method in table.methods
            for scores in [method.scores[detector.name]]
        }
        self._texts = table.texts
        self._calibrates = calibrates
        self._resampler = resampler

    def scores(self, method: Method) -> np.ndarray:
        return self._scores[method.name]

    def ai_rows(self, method: Method, rows: np.ndarray) -> np.ndarray:
        return rows[self._texts.is_ai[rows] & ~np.isnan(self.scores(method)[rows])]

    def flagged(self, method: Method, target: str) -> np.ndarray:
        return self.scores(method) > self.thresholds[target].by_text

    def auroc(self, method: Method, rows: np.ndarray) -> Figure:
        """It needs no threshold, so every human text of the data counts. Ties count as half."""
        ai, human = self.ai_rows(method, rows), rows[self.humans[rows]]
        if not len(ai) or not len(human):
            return Figure(reason=f"There are no scored {'human' if len(ai) else 'AI'} texts.")
        # A resample's AUROC is taken to first order, from each text's place among the other class, as DeLong does.
        ai_scores, human_scores = self.scores(method)[ai], self.untouched[human]
        ai_places = self._resampler.mean(ai, _count_below(human_scores, ai_scores)) / len(human)
        human_places = self._resampler.mean(human, len(ai) - _count_below(ai_scores, human_scores)) / len(ai)
        figure = Figure.of(np.clip(ai_places + (human_places - human_places[0]), 0, 1), len(ai))
        # Two classes that lie apart in a few texts need not in the next few.
        documents = min(map(self._resampler.documents, (ai, human)))
        is_extreme = min(ai_places[0], 1 - ai_places[0]) < 1 / documents
        return figure.at_least_as_wide_as(*wilson_interval(ai_places[0], documents)) if is_extreme else figure

    def tpr(self, method: Method, target: str, rows: np.ndarray) -> Figure:
        return self._flag_rate(self.ai_rows(method, rows), self.scores(method), self.thresholds[target], "AI texts")

    def fpr(self, target: str, rows: np.ndarray, group: str | None = None) -> Figure:
        threshold = self.thresholds[target]
        rows = rows[self.humans[rows]]
        if threshold.origin == "calibration":
            rows = rows[~self._calibrates[rows]]
        if group:
            rows = rows[self._texts.columns["group"].rows_of(group)[rows]]
        kind = f"human test texts of the group '{group}'" if group else "human test texts"
        return self._flag_rate(rows, self.untouched, threshold, kind)

    def evasion(self, method: Method, target: str, rows: np.ndarray, verdict: str) -> Figure:
        """Of the AI texts flagged untouched, the share whose rewrite is not flagged and has the judge's `verdict`."""
        if method.name == UNTOUCHED:
            return Figure(reason="Nothing was rewritten.")
        if verdict not in method.measures:
            return Figure(reason=f"The rewrites have no '{verdict}' from a judge of meaning.")
        threshold, rows = self.thresholds[target], self.ai_rows(method, rows)
        rows = rows[~np.isnan(self.untouched[rows]) & ~np.isnan(method.measures[verdict][rows])]
        if reason := _obstacle(rows, threshold, "judged rewrites whose untouched text has the same id and a score"):
            return Figure(reason=reason)
        if not len(flagged := rows[self.untouched[rows] > threshold.by_text[rows]]):
            return Figure(reason="No untouched AI text is flagged, so there is nothing to evade.")
        passed = rows[method.measures[verdict][rows] == 1]
        still_flagged = self._count(passed, np.minimum(self.untouched[passed], self.scores(method)[passed]), threshold)
        evaded = self._count(passed, self.untouched[passed], threshold) - still_flagged
        return self._resampler.rate(evaded, self._count(rows, self.untouched[rows], threshold), flagged)

    def _flag_rate(self, rows: np.ndarray, scores: np.ndarray, threshold: Threshold, kind: str) -> Figure:
        if reason := _obstacle(rows, threshold, f"scored {kind}"):
            return Figure(reason=reason)
        rows = rows[~np.isnan(threshold.by_text[rows])]
        return self._resampler.rate(self._count(rows, scores[rows], threshold), self._resampler.total(rows), rows)

    def _count(self, rows: np.ndarray, scores: np.ndarray, threshold: Threshold) -> np.ndarray:
        total, domains = np.zeros(self._resampler.width), threshold.domains[rows]
        for domain, values in threshold.by_domain.items():
            if (inside := domains == domain).any():
                total += self._resampler.count_above(rows[inside], scores[inside], values)
        return total


def _obstacle(rows: np.ndarray, threshold: Threshold, kind: str) -> str | None:
    if not threshold.by_domain:
        return "There is no threshold: no human text has a score to calibrate on."
    if not len(rows):
        return f"There are no {kind}."
    if np.isnan(threshold.by_text[rows]).all():
        return "There is no threshold: their domain has no human text to calibrate on."
    return None


def _count_below(others: np.ndarray, scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)
    return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2
