"""A detector's thresholds in an evaluation: calibrated on human texts, shipped with it, or given by the user."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from stealthrl.bootstrap import Resampler
from stealthrl.config import BUILT_IN, DetectorConfig
from stealthrl.errors import UserError, suggest
from stealthrl.evaluation.table import Detector, Table, Texts
from stealthrl.messages import counted, percent
from stealthrl.records import MAX_SCORE
from stealthrl.scoring.thresholds import Shipped, rows_needed

TARGETS = (0.01, 0.05)
MAIN_TARGET = str(TARGETS[-1])  # The false positive rate that findings are worded for.
# In place of a target: the user's own threshold, and the highest that flags anything if none meets a target.
GIVEN, STRICTEST = "given", "strictest"
MAX_DOMAINS = 200
LOG_ODDS = "log-odds of AI"
Origin = Literal["calibration", "shipped", "given", "strictest"]


@dataclass(frozen=True)
class Threshold:
    origin: Origin
    domains: np.ndarray  # Each text's. They are all 0 if one threshold serves them all.
    by_domain: dict[int, np.ndarray]  # In each resample. A domain that the data cannot support has none.
    calibration_counts: dict[int, int] = field(default_factory=dict)
    lacking: str | None = None  # Why a text has no threshold, and what it would take.

    @cached_property
    def by_text(self) -> np.ndarray:
        values = np.full(max([self.domains.max(), *self.by_domain]) + 1, np.nan)
        for domain, resamples in self.by_domain.items():
            values[domain] = resamples[0]
        return values[self.domains]


def calibration_texts(texts: Texts, seed: int) -> np.ndarray:
    """Marks the texts that set thresholds: a calibration file's, or half the human documents by domain and group."""
    if not texts.in_data.all():
        return ~texts.in_data
    human = np.flatnonzero(~texts.is_ai)
    documents, owner = np.unique(texts.documents[human], return_inverse=True)
    order = [np.random.default_rng([seed, 1]).permutation(len(documents))]
    for column in (texts.columns["group"], texts.columns["domain"]):
        ranks = np.argsort(np.argsort([value or "" for value in column.values]))
        order.append(np.zeros(len(documents), dtype=int))
        np.maximum.at(order[-1], owner, ranks[column.codes[human]])
    return ~texts.is_ai & np.isin(texts.documents, documents[np.lexsort(order)[::2]])


def threshold_domains(texts: Texts, per_domain: bool) -> np.ndarray:
    column = texts.columns["domain"]
    if not per_domain:
        return np.zeros_like(column.codes)
    if not 0 < (count := sum(value is not None for value in column.values)) <= MAX_DOMAINS:
        raise UserError(f"Thresholds per domain need 1 to {MAX_DOMAINS} values of 'domain', and the data has {count}.")
    return column.codes


def thresholds(
    table: Table, detector: Detector, scores: np.ndarray, calibrates: np.ndarray, domains: np.ndarray, draws: Resampler
) -> dict[str, Threshold]:
    """A detector's thresholds, by target false positive rate as results.json writes it."""

    def fixed(origin: Origin, value: float) -> Threshold:
        return Threshold(origin, np.zeros_like(domains), {0: np.full(draws.width, value)})

    usable, found = np.flatnonzero(calibrates & ~np.isnan(scores)), {}
    for target in TARGETS:
        if not len(usable) and detector.shipped and target in detector.shipped.thresholds:
            found[str(target)] = _shipped(table, detector.shipped, target, draws.width)
        else:
            found[str(target)] = _calibrated(table.texts, scores, usable, domains, draws, target)
    distinct = np.unique(scores[~np.isnan(scores)])
    for key, threshold in found.copy().items():
        if threshold.origin == "calibration" and len(distinct) > 1 and _flags_nothing(threshold, scores, usable):
            found[key] = _too_coarse(threshold, scores[usable], float(key))
            if key == MAIN_TARGET and detector.given_threshold is None:
                found[STRICTEST] = fixed("strictest", distinct[-2])
    if detector.given_threshold is not None:
        found[GIVEN] = fixed("given", detector.given_threshold)
    return found


def _shipped(table: Table, shipped: Shipped, target: float, width: int) -> Threshold:
    is_outside = np.array([not shipped.covers(table.original.texts[row]) for row in range(len(table.texts.ids))])
    values = {} if is_outside.all() else {0: np.full(width, shipped.thresholds[target])}
    lacking = f"The shipped thresholds hold only for {shipped.scope}. {_it_takes(target)} of your own."
    return Threshold("shipped", is_outside.astype(int), values, lacking=lacking)


def _calibrated(
    texts: Texts, scores: np.ndarray, usable: np.ndarray, domains: np.ndarray, draws: Resampler, target: float
) -> Threshold:
    by_domain = {int(domain): usable[domains[usable] == domain] for domain in np.unique(domains[usable])}
    enough = {domain: rows for domain, rows in by_domain.items() if len(rows) >= rows_needed(target)}
    values = {domain: draws.threshold(rows, scores[rows], target) for domain, rows in enough.items()}
    lacking = f"{_it_takes(target)} of each domain"
    if not domains.any():
        lacking = f"{_it_takes(target)}, and there {'is' if len(usable) == 1 else 'are'} {len(usable) or 'none'}"
    if len(usable) and texts.in_data.all():
        lacking += ". Without --calibration, half of the data's human documents calibrate"
    return Threshold("calibration", domains, values, {each: len(rows) for each, rows in enough.items()}, f"{lacking}.")


def _it_takes(target: float) -> str:
    takes = counted(rows_needed(target), "human text")
    return f"Calibrating a threshold for {100 * target:g}% false positives takes {takes}"


def _flags_nothing(threshold: Threshold, scores: np.ndarray, usable: np.ndarray) -> bool:
    """Whether ties have pushed the threshold up to the highest score of all, as with a detector that says yes or no."""
    return bool(threshold.by_domain) and np.nanmin(threshold.by_text[usable]) == np.nanmax(scores)


def _too_coarse(threshold: Threshold, human_scores: np.ndarray, target: float) -> Threshold:
    lacking = (
        f"No threshold meets {100 * target:g}% false positives and flags anything, as "
        f"{percent((human_scores == human_scores.max()).mean())} of the human calibration texts have the highest score "
        "of all. That takes a detector with finer scores."
    )
    return Threshold("calibration", threshold.domains, {}, threshold.calibration_counts, lacking)


def scale_of(detector: DetectorConfig) -> str:
    if detector.is_function and detector.scale != "probability":
        return "as returned"
    return str(BUILT_IN[detector.name].statistic) if detector.is_zero_shot else LOG_ODDS


def takes_probability(detector: DetectorConfig) -> bool:
    """Whether the detector's --threshold is typed as a probability, rather than as a raw score."""
    return detector.scale == "probability" if detector.is_function else not detector.is_zero_shot


def parse_thresholds(options: Sequence[str], is_probability: Mapping[str, bool]) -> dict[str, float]:
    """Parses each `--threshold NAME=X` onto its detector's scale. With only one detector, NAME may be left out."""
    thresholds = {}
    for option in options:
        name, _, typed = (part.strip() for part in str(option).rpartition("="))
        name = name or (next(iter(is_probability)) if len(is_probability) == 1 else "")
        if name not in is_probability:
            hint = suggest(name, is_probability)
            raise UserError(f"--threshold {option} names no detector that is evaluated. {hint}")
        if name in thresholds:
            raise UserError(f"--threshold is given twice for '{name}'.")
        try:
            value = float(typed)
        except ValueError:
            value = math.nan
        if is_probability[name] and not 0 < value < 1:
            raise UserError(f"The --threshold of '{name}' is a probability between 0 and 1, not '{typed}'.")
        if not abs(value) < MAX_SCORE:
            raise UserError(f"The --threshold of '{name}' must be a number, not '{typed}'.")
        thresholds[name] = math.log(value / (1 - value)) if is_probability[name] else value
    return thresholds
