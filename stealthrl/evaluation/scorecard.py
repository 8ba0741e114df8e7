"""One detector's figures for any method on any subset of the texts, whose indices are `rows`."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

import numpy as np

from stealthrl.bootstrap import CAUGHT, Estimate, Resampler, wilson_interval
from stealthrl.data.cells import ORIGINAL
from stealthrl.evaluation.copies import copied_rows
from stealthrl.evaluation.table import Detector, Method, Table
from stealthrl.evaluation.thresholds import GIVEN, Threshold, thresholds


class Scorecard:
    def __init__(
        self,
        table: Table,
        detector: Detector,
        calibrates: np.ndarray,
        domains: np.ndarray,
        resampler: Resampler,
        targets: Sequence[float],
    ) -> None:
        self.detector = detector
        # The texts that the detector or a policy was trained on leave the figures, as if they had no score.
        scores = {
            method.name: np.where(detector.trained_on | method.trained_on, np.nan, method.scores[detector.name])
            for method in table.methods
        }
        self.original = scores[ORIGINAL]
        self._thresholds_for = partial(thresholds, table, detector, self.original, calibrates, domains, resampler)
        self.thresholds = self._thresholds_for(targets)
        self.humans = table.texts.in_data & ~table.texts.is_ai & ~np.isnan(self.original)
        # A text that is too short to score even before rewriting is left out, so its rewrite must not count as caught.
        left_out = table.original.present & np.isnan(self.original)
        self._scores = {name: np.where(left_out & (own == CAUGHT), np.nan, own) for name, own in scores.items()}
        # Where the texts are known, they and their documents have kept the two files apart.
        knows_texts = len(table.original.texts) == len(self.original)
        self.copied = np.zeros_like(calibrates) if knows_texts else copied_rows(table.texts, self.original)
        self._texts = table.texts
        self._calibrates = calibrates | self.copied
        self._resampler = resampler

    def at_targets(self, targets: Sequence[float]) -> "Scorecard":
        other = copy(self)
        other.thresholds = self._thresholds_for(targets)
        return other

    def at_value(self, value: float) -> "Scorecard":
        """The scorecard with this as its given threshold."""
        other = copy(self)
        other.thresholds = {GIVEN: Threshold.fixed("given", value, len(self.original), self._resampler.width)}
        return other

    def next_score(self, above: float) -> float:
        """The lowest score of any text that lies above this one."""
        return min(own[own > above].min(initial=np.inf) for own in self._scores.values()).item()

    def scores(self, method: Method) -> np.ndarray:
        return self._scores[method.name]

    def ai_rows(self, method: Method, rows: np.ndarray) -> np.ndarray:
        return rows[self._texts.is_ai[rows] & ~np.isnan(self.scores(method)[rows])]

    def flagged(self, method: Method, target: str) -> np.ndarray:
        return self.scores(method) > self.thresholds[target].by_text

    def auroc(self, method: Method, rows: np.ndarray) -> Estimate:
        """The AUROC, with ties counted as half. It needs no threshold, so no human text is set aside to calibrate."""
        ai, human = self.ai_rows(method, rows), rows[self.humans[rows]]
        if not len(ai) or not len(human):
            return Estimate(reason=f"There are no scored {'human' if len(ai) else 'AI'} texts.")
        # A resample's AUROC is taken to first order, from each text's rank in the other class, as DeLong does.
        ai_scores, human_scores = self.scores(method)[ai], self.original[human]
        ai_places = self._resampler.mean(ai, _count_below(human_scores, ai_scores)) / len(human)
        human_places = self._resampler.mean(human, len(ai) - _count_below(ai_scores, human_scores)) / len(ai)
        figure = Estimate.of(np.clip(ai_places + (human_places - human_places[0]), 0, 1), len(ai))
        # A bootstrap of classes that barely overlap is too narrow, as the next few texts may overlap.
        documents = min(map(self._resampler.documents, (ai, human)))
        is_extreme = min(ai_places[0], 1 - ai_places[0]) < 1 / documents
        return figure.at_least_as_wide_as(*wilson_interval(ai_places[0], documents)) if is_extreme else figure

    def tpr(self, method: Method, target: str, rows: np.ndarray) -> Estimate:
        return self._flag_rate(self.ai_rows(method, rows), self.scores(method), self.thresholds[target], "AI texts")

    def tested_humans(self, target: str, rows: np.ndarray) -> np.ndarray:
        """The scored human texts among the rows, without those that set this threshold."""
        rows = rows[self.humans[rows]]
        return rows[~self._calibrates[rows]] if self.thresholds[target].origin == "calibration" else rows

    def fpr(self, target: str, rows: np.ndarray, group: str | None = None, edit: Method | None = None) -> Estimate:
        """The false positive rate on original text, or after an edit of the human texts."""
        scores, rows = self.scores(edit) if edit else self.original, self.tested_humans(target, rows)
        rows = rows[~np.isnan(scores[rows])]
        if group:
            rows = rows[self._texts.columns["group"].rows_of(group)[rows]]
        kind = f"human test texts of the group '{group}'" if group else "human test texts"
        return self._flag_rate(rows, scores, self.thresholds[target], kind)

    def evasion(self, method: Method, target: str, rows: np.ndarray, verdict: str | None = None) -> Estimate:
        """Of the flagged AI texts, the share whose rewrite is not flagged, and has the `verdict` if one is named."""
        if method.name == ORIGINAL:
            return Estimate(reason="Nothing was rewritten.")
        if verdict and verdict not in method.measures:
            return Estimate(
                reason=f"The rewrites have no '{verdict}', from a judge or from a function's keeps_meaning."
            )
        counts = method.measures[verdict] if verdict else method.present
        threshold, rows = self.thresholds[target], self.ai_rows(method, rows)
        rows = rows[~np.isnan(self.original[rows]) & ~np.isnan(counts[rows])]
        kind = f"{'judged ' if verdict else ''}rewrites whose original text has the same id and a score"
        if reason := _obstacle(rows, threshold, kind):
            return Estimate(reason=reason)
        if not len(flagged := rows[self.original[rows] > threshold.by_text[rows]]):
            return Estimate(reason="No original AI text is flagged, so there is nothing to evade.")
        columns = (self.original, self.scores(method), counts)
        evaded, out_of = _over_domains(self._resampler.evasions, rows, columns, threshold)
        return self._resampler.rate(evaded, out_of, flagged)

    def _flag_rate(self, rows: np.ndarray, scores: np.ndarray, threshold: Threshold, kind: str) -> Estimate:
        if reason := _obstacle(rows, threshold, f"scored {kind}"):
            return Estimate(reason=reason)
        rows = rows[~np.isnan(threshold.by_text[rows])]
        flagged = _over_domains(self._resampler.count_above, rows, [scores], threshold)
        return self._resampler.rate(flagged, self._resampler.total(rows), rows)


def _over_domains(
    count: Callable[..., np.ndarray], rows: np.ndarray, columns: Sequence[np.ndarray], threshold: Threshold
) -> np.ndarray:
    """Adds up a count over the domains, each at its own threshold."""
    by_domain = ((rows[threshold.domains[rows] == domain], values) for domain, values in threshold.by_domain.items())
    return np.sum([count(own, *(each[own] for each in columns), values) for own, values in by_domain if len(own)], 0)


def _obstacle(rows: np.ndarray, threshold: Threshold, kind: str) -> str | None:
    """Why no rate can be measured on these rows, if none can."""
    if not threshold.by_domain:
        return threshold.lacking
    if not len(rows):
        return f"There are no {kind}."
    if np.isnan(threshold.by_text[rows]).all():
        return threshold.lacking
    return None


def _count_below(others: np.ndarray, scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)
    return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2
