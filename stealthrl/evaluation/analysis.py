"""Computes every figure that an evaluation reports from its table of scores."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from stealthrl.bootstrap import Estimate, Resampler, wilson_interval
from stealthrl.config import Config
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import MEASURES, Method, Table
from stealthrl.evaluation.thresholds import Threshold, calibration_texts, key_of_target, threshold_domains

Entry = dict[str, Any]  # Names, and figures: an Estimate, or an Estimate for each target false positive rate.

JUDGED_EVASIONS = {"faithful_evasion": "faithful", "strict_evasion": "strict"}  # Each with the verdict that it needs.
EVASIONS: dict[str, str | None] = {"evasion": None, **JUDGED_EVASIONS}


class Analysis:
    """The figures of each method and detector, their paired differences, and the figures of each slice."""

    def __init__(self, table: Table, config: Config) -> None:
        self.table = table
        calibrates = calibration_texts(table.texts, config.seed)
        self.per_domain = config.evaluation.thresholds == "per_domain"
        self._resampler = Resampler(table.texts.documents, config.evaluation.resamples, config.seed)
        domains = threshold_domains(table.texts, self.per_domain)
        targets = sorted(set(config.evaluation.target_fprs))
        self.targets = list(map(key_of_target, targets))
        self.cards = [Scorecard(table, each, calibrates, domains, self._resampler, targets) for each in table.detectors]
        self.rows = np.flatnonzero(table.texts.in_data)
        self._humans = self.rows[~table.texts.is_ai[self.rows]]

        self.results = list(self._results())
        self.differences = list(self._differences())
        self.detector_pairs = list(self._detector_pairs())
        self.slices = list(self._slices())

    def result(self, method: str, detector: str) -> Entry:
        return next(entry for entry in self.results if (entry["method"], entry["detector"]) == (method, detector))

    def _results(self) -> Iterator[Entry]:
        on_humans = [self._on_humans(card) for card in self.cards]
        for method in self.table.methods:
            measures = {name: self._measure(method, name, self.rows) for name in MEASURES}
            for card, human_figures in zip(self.cards, on_humans, strict=True):
                name, on_ai = card.detector.name, _on_ai(card, method, self.rows)
                relation = method.relations.get(name, card.detector.relation)
                aurocs = {"auroc": on_ai["auroc"], "auroc_two_sided": _two_sided(on_ai["auroc"])}
                names = {"method": method.name, "detector": name, "relation": relation}
                of_humans = self._on_humans(card, method) if self.table.edits_humans(method) else human_figures
                yield {**names, **aurocs, **on_ai, **of_humans, **measures}

    def _on_humans(self, card: Scorecard, edit: Method | None = None) -> Entry:
        figures: Entry = {}
        for key, group in (("achieved_fpr", None), ("fpr_esl", "esl"), ("fpr_native", "native")):
            figures[key] = {target: card.fpr(target, self.rows, group, edit) for target in card.thresholds}
        gaps = {target: _gap(esl, figures["fpr_native"][target]) for target, esl in figures["fpr_esl"].items()}
        values = {target: _value_of(threshold) for target, threshold in card.thresholds.items()}
        return figures | {"fpr_gap": gaps, "threshold": values}

    def _measure(self, method: Method, name: str, rows: np.ndarray) -> Estimate:
        values = method.measures.get(name)
        if values is None or not len(rows := rows[~np.isnan(np.where(method.trained_on, np.nan, values)[rows])]):
            return Estimate(reason="It was not measured.")
        if name == "perplexity":  # Geometric: one garbled text would decide a plain mean.
            return Estimate.of(np.exp(self._resampler.mean(rows, np.log(values[rows]))), len(rows))
        return Estimate.of(self._resampler.mean(rows, values[rows]), len(rows))

    def _differences(self) -> Iterator[Entry]:
        """Each method minus each earlier one, on the texts that both have."""
        for earlier, later in combinations(self.table.methods, 2):
            rows = np.flatnonzero(earlier.present & later.present)
            measures = {}
            for name in MEASURES:
                both = known_to_all(rows, earlier.measures.get(name), later.measures.get(name))
                measures[name] = self._measure(later, name, both).minus(self._measure(earlier, name, both))
            for card in self.cards:
                both = np.concatenate([self._humans, known_to_all(rows, card.scores(earlier), card.scores(later))])
                ours, theirs = (self._on_ai_among(card, method, both) for method in (later, earlier))
                entry: Entry = {"method": later.name, "against": earlier.name, "detector": card.detector.name}
                entry["auroc"] = ours["auroc"].minus(theirs["auroc"])
                for key in ("tpr", *EVASIONS):
                    entry[key] = {fpr: rate_difference(ours[key][fpr], theirs[key][fpr]) for fpr in card.thresholds}
                if earlier is self.table.original and self.table.edits_humans(later):
                    edited = known_to_all(self._humans, card.scores(later))
                    entry["achieved_fpr"] = {
                        fpr: rate_difference(card.fpr(fpr, edited, edit=later), card.fpr(fpr, edited))
                        for fpr in card.thresholds
                    }
                yield entry | measures

    def _on_ai_among(self, card: Scorecard, method: Method, rows: np.ndarray) -> Entry:
        """The figures on these rows. If they hold all of the method's texts, its overall result is reused."""
        is_whole = len(card.ai_rows(method, rows)) == len(card.ai_rows(method, self.rows))
        return self.result(method.name, card.detector.name) if is_whole else _on_ai(card, method, rows)

    def _detector_pairs(self) -> Iterator[Entry]:
        """Compares the evasion of two detectors on the sources that both flag, as it is a share of those flagged."""
        original = self.table.original
        for method, (one, other) in product(self.table.methods[1:], combinations(self.cards, 2)):
            scored = known_to_all(self.rows, one.scores(method), other.scores(method))
            entry: Entry = {"method": method.name, "detector": one.detector.name, "against": other.detector.name}
            for target in (target for target in one.thresholds if target in other.thresholds):
                rows = scored[(one.flagged(original, target) & other.flagged(original, target))[scored]]
                for key, verdict in EVASIONS.items():
                    ours = theirs = Estimate(reason="No AI text is flagged by both.")
                    if len(rows):
                        ours, theirs = (card.evasion(method, target, rows, verdict) for card in (one, other))
                    entry.setdefault(key, {})[target] = ours
                    entry.setdefault(f"{key}_against", {})[target] = theirs
                    entry.setdefault(f"{key}_difference", {})[target] = rate_difference(ours, theirs)
            yield entry

    def _slices(self) -> Iterator[Entry]:
        texts, humans = self.table.texts, self._humans
        edit_humans = {method.name for method in self.table.methods if self.table.edits_humans(method)}
        for name, column in texts.columns.items():
            # No human text has a generator, so a slice of such a column takes its AUROC against all human texts.
            is_of_ai = name == "generator" or (name != "domain" and column.rows_of(None)[humans].all())
            for value, rows in column.slices():
                if not len(rows := rows[texts.in_data[rows]]):
                    continue
                with_humans = np.concatenate([rows[texts.is_ai[rows]], humans]) if is_of_ai else rows
                for card in self.cards:
                    as_written = {target: card.fpr(target, rows) for target in card.thresholds}
                    for method in self.table.methods:
                        fpr = as_written
                        if method.name in edit_humans:
                            fpr = {target: card.fpr(target, rows, edit=method) for target in card.thresholds}
                        names = {"column": name, "value": value, "method": method.name, "detector": card.detector.name}
                        yield {**names, **_on_ai(card, method, with_humans), "achieved_fpr": fpr}


def _on_ai(card: Scorecard, method: Method, rows: np.ndarray) -> Entry:
    figures: Entry = {"auroc": card.auroc(method, rows)}
    figures["tpr"] = {target: card.tpr(method, target, rows) for target in card.thresholds}
    for key, verdict in EVASIONS.items():
        figures[key] = {target: card.evasion(method, target, rows, verdict) for target in card.thresholds}
    return figures


def known_to_all(rows: np.ndarray, *columns: np.ndarray | None) -> np.ndarray:
    for values in columns:
        rows = rows[:0] if values is None else rows[~np.isnan(values[rows])]
    return rows


def rate_difference(one: Estimate, other: Estimate) -> Estimate:
    """One rate minus another. The interval keeps some width even if they agree on every text, as the next may not."""
    difference = one.minus(other)
    if difference.value is None:
        return difference
    _, unseen = wilson_interval(0, difference.count)
    return difference.at_least_as_wide_as(max(-1, difference.value - unseen), min(1, difference.value + unseen))


def _gap(one: Estimate, other: Estimate) -> Estimate:
    """The difference of two rates on different texts. Its interval is at least as wide as Newcombe's."""
    gap = rate_difference(one, other)
    if gap.value is None or one.value is None or other.value is None:
        return gap
    ours = np.array(wilson_interval(one.value, one.trials)) - one.value
    theirs = np.array(wilson_interval(other.value, other.trials)) - other.value
    below, above = np.hypot(ours, theirs[::-1]).tolist()
    return gap.at_least_as_wide_as(gap.value - below, gap.value + above)


def _two_sided(auroc: Estimate) -> Estimate:
    """The higher of AUROC and 1 - AUROC. A detector that is always wrong is a good one once its scores are negated."""
    if auroc.value is None or auroc.interval is None:
        return auroc
    low, high = auroc.interval
    folded = (max(0.5, low, 1 - high), max(high, 1 - low))
    return replace(auroc, value=max(auroc.value, 1 - auroc.value), interval=folded)


def _value_of(threshold: Threshold) -> Estimate:
    if threshold.value is None:
        return Estimate(reason="Each domain has its own." if threshold.by_domain else threshold.lacking)
    (resamples,) = threshold.by_domain.values()
    return Estimate.of(resamples, sum(threshold.calibration_counts.values()))
