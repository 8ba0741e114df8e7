"""Slices of the human writers: which is accused most, and a threshold that protects them all."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrc, betaln

from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import Column, Texts

MIN_ROWS = 20  # A slice or an attack can be named the worst from this many tested texts on.
RISK = 0.05  # Of a false alarm, and of a safe threshold that misses its target.


@dataclass(frozen=True, eq=False)
class Slice:
    """The human texts with one value in one column, those of a calibration file among them."""

    column: str
    value: str
    rows: np.ndarray


@dataclass(frozen=True)
class SliceRate:
    slice: Slice
    tested: int
    fpr: float
    others_fpr: float | None
    beyond_chance: bool


@dataclass(frozen=True)
class SafeThreshold:
    value: float | None
    documents: int
    documents_needed: int
    slices: int
    too_small: list[tuple[Slice, int]]  # The slices that it cannot hold on their own, with their documents.


def human_slices(texts: Texts) -> Iterator[Slice]:
    humans = np.flatnonzero(~texts.is_ai)
    for name, column in texts.columns.items() if len(humans) else ():
        found = {value: own for value, rows in column.slices() if len(own := rows[~texts.is_ai[rows]])}
        # A value that the report bins or pools is still a slice of its own, if it is large enough.
        if name != "length" and (hidden := {v: rows for v, rows in _large_values(column, humans) if v not in found}):
            covered = np.concatenate(list(hidden.values()))
            found = hidden | {value: rows for value, rows in found.items() if not np.isin(rows, covered).all()}
        if name != "generator" or len(found) > 1:  # Some sets give every human text the generator "human".
            yield from (Slice(name, value, rows) for value, rows in found.items())


def _large_values(column: Column, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    order = rows[np.argsort(column.codes[rows], kind="stable")]
    codes, starts, counts = np.unique(column.codes[order], return_index=True, return_counts=True)
    for at in np.flatnonzero(counts >= MIN_ROWS):
        if (value := column.values[codes[at]]) is not None:
            yield value, order[starts[at] : starts[at] + counts[at]]


def slice_rates(card: Scorecard, target: str, texts: Texts, slices: Sequence[Slice]) -> list[SliceRate]:
    """The false positive rate of each slice that is large enough, the worst first.

    A rate is beyond chance if Fisher's exact test finds it higher than that of the other texts, with Bonferroni's
    correction. The texts of a document are alike, so together they count as one.
    """
    threshold = card.thresholds[target]
    tested = card.tested_humans(target, np.flatnonzero(~np.isnan(threshold.by_text)))
    weights = np.zeros(len(texts.ids))
    weights[tested] = 1 / np.bincount(texts.documents[tested])[texts.documents[tested]]
    for domain, calibrating in threshold.calibration_counts.items() if threshold.value is None else ():
        own = tested[threshold.domains[tested] == domain]
        weights[own] /= 1 + len(own) / calibrating  # The luck of a domain's own threshold moves its rate too.
    flagged = (card.original > threshold.by_text) & (weights > 0)
    all_flagged, all_weight, all_flagged_weight = flagged.sum(), weights.sum(), weights[flagged].sum()
    large = [(each, rows) for each in slices if len(rows := each.rows[weights[each.rows] > 0]) >= MIN_ROWS]
    rates = []
    for each, rows in large:
        hits, size, others = flagged[rows].sum(), weights[rows].sum(), len(tested) - len(rows)
        weighted_hits = weights[rows][flagged[rows]].sum()
        chance = _fisher(weighted_hits, size, all_flagged_weight - weighted_hits, all_weight - size)
        others_fpr = float((all_flagged - hits) / others) if others else None
        is_higher = others_fpr is not None and hits / len(rows) > others_fpr and chance <= RISK / len(large)
        rates.append(SliceRate(each, len(rows), float(hits / len(rows)), others_fpr, bool(is_higher)))
    return sorted(rates, key=lambda rate: (not rate.beyond_chance, -rate.fpr, rate.others_fpr is None, -rate.tested))


def _fisher(hits: float, size: float, other_hits: float, other_size: float) -> float:
    """The one-sided p-value. Fractions of a document are rounded towards no difference."""
    ours, theirs = math.floor(hits + 1e-9), math.ceil(other_hits - 1e-9)
    count, other_count = math.ceil(size - 1e-9), max(theirs, math.floor(other_size + 1e-9))
    as_many = np.arange(ours, min(count, ours + theirs) + 1)
    ways = _log_choose(count, as_many) + _log_choose(other_count, ours + theirs - as_many)
    return float(np.exp(ways - _log_choose(count + other_count, ours + theirs)).sum())


def _log_choose(count: int, chosen: np.ndarray | int) -> np.ndarray:
    return -np.log(count + 1) - betaln(count - chosen + 1, chosen + 1)


def documents_needed(target_fpr: float) -> int:
    """The fewest documents whose highest score is, with 95% confidence, exceeded by at most that share of others."""
    return math.ceil(math.log(RISK) / math.log1p(-target_fpr))


def safe_bound(descending: np.ndarray, rate: float) -> float:
    """The score that at most `rate` of others exceed, with 95% confidence. For want of scores, the plain quantile."""
    confident = (bdtr(np.arange(len(descending)), len(descending), rate) <= RISK).sum()
    return float(descending[confident - 1 if confident else math.floor(rate * len(descending))])


def safe_threshold(
    card: Scorecard, target: str, texts: Texts, slices: Sequence[Slice], accused: Sequence[Slice]
) -> SafeThreshold:
    """The lowest threshold that holds each slice to the target, with 95% confidence for each.

    The slices of a column that are too small for that are pooled. A pool can hide a slice that is known to be
    `accused` more, so that one is also held to the target on the texts that it has.
    """
    rate, needed = float(target), documents_needed(float(target))
    is_usable = ~texts.is_ai & ~np.isnan(card.original) & ~card.copied

    def highest_by_document(rows: np.ndarray) -> np.ndarray:
        rows = rows[is_usable[rows]]
        rows = rows[np.argsort(-card.original[rows], kind="stable")]
        return card.original[rows[np.sort(np.unique(texts.documents[rows], return_index=True)[1])]]

    def evidence(rows: np.ndarray) -> np.ndarray:
        """A calibration file's documents if they are enough, and otherwise the tested ones as well."""
        from_file = highest_by_document(rows[~texts.in_data[rows]])
        return from_file if len(from_file) >= needed else highest_by_document(rows)

    def bounds(rows: np.ndarray) -> Iterator[float]:
        if len(scores := evidence(rows)) >= needed:
            yield (value := safe_bound(scores, rate))
            tested = highest_by_document(rows[texts.in_data[rows]])
            if (above := (tested > value).sum()) and bdtrc(above - 1, len(tested), rate) <= RISK:
                yield safe_bound(tested, rate)  # They are not like the calibration file's.

    everyone = np.flatnonzero(is_usable)
    if (documents := len(evidence(everyone))) < needed:
        return SafeThreshold(None, documents, needed, 0, [])
    sizes = {each: size for each in slices if (size := len(evidence(each.rows)))}
    too_small = [(each, size) for each, size in sizes.items() if size < needed]
    pools = defaultdict(list)
    for each, _ in too_small:
        pools[each.column].append(each.rows)
    held = [everyone, *(each.rows for each in sizes), *map(np.concatenate, pools.values())]
    values = [value for rows in held for value in bounds(rows)]
    values += [safe_bound(highest_by_document(each.rows), rate) for each in accused if sizes[each] < needed]
    plain = card.thresholds[target].value
    return SafeThreshold(max(values if plain is None else [plain, *values]), documents, needed, len(sizes), too_small)
