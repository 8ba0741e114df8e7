"""A detector's thresholds in an evaluation: calibrated on human texts, shipped with it, or given by the user."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context, Decimal
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import expit

from stealthrl.bootstrap import Resampler
from stealthrl.config import BUILT_IN, DetectorConfig
from stealthrl.errors import UserError, brief, suggest
from stealthrl.evaluation.table import Detector, Table, Texts
from stealthrl.messages import counted, percent
from stealthrl.records import MAX_SCORE
from stealthrl.scoring.thresholds import Shipped, log_odds, rows_needed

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

    @classmethod
    def fixed(cls, origin: Origin, value: float, texts: int, resamples: int) -> "Threshold":
        return cls(origin, np.zeros(texts, dtype=int), {0: np.full(resamples, value)})

    @property
    def value(self) -> float | None:
        """None if the data supports no threshold, or if each domain has its own."""
        is_per_domain = self.origin == "calibration" and self.domains.any()
        return self.by_domain[0][0].item() if self.by_domain and not is_per_domain else None

    @cached_property
    def by_text(self) -> np.ndarray:
        values = np.full(max([self.domains.max(), *self.by_domain]) + 1, np.nan)
        for domain, resamples in self.by_domain.items():
            values[domain] = resamples[0]
        return values[self.domains]


def key_of_target(target: float) -> str:
    """A target false positive rate as results.json writes it."""
    return np.format_float_positional(target)


def as_rate(target: str | float) -> str:
    return f"{100 * float(target):g}%"


def parse_share(typed: str | float) -> float:
    """A number, which may be typed as a percentage. NaN if it is neither."""
    text = str(typed).strip()
    try:
        return float(Decimal(text[:-1].strip()) / 100 if text.endswith("%") else text)
    except (ValueError, ArithmeticError):
        return math.nan


def parse_targets(options: Sequence[str | float]) -> list[float]:
    for option in options:
        if not 0 < parse_share(option) <= 0.5:
            raise UserError(f"--fpr takes a rate above 0 and at most 0.5, such as 0.01 or 1%, and not {brief(option)}.")
    return sorted(set(map(parse_share, options)))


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
    table: Table,
    detector: Detector,
    scores: np.ndarray,
    calibrates: np.ndarray,
    domains: np.ndarray,
    draws: Resampler,
    targets: Sequence[float],
) -> dict[str, Threshold]:
    """A detector's thresholds, by the keys of their targets, which are in rising order."""
    usable, found = np.flatnonzero(calibrates & ~np.isnan(scores)), {}
    for target in targets:
        if not len(usable) and detector.shipped and target in detector.shipped.thresholds:
            found[key_of_target(target)] = _shipped(table, detector.shipped, target, draws.width)
        else:
            found[key_of_target(target)] = _calibrated(table.texts, scores, usable, domains, draws, target)
    distinct = np.unique(scores[~np.isnan(scores)])
    for key, threshold in found.copy().items():
        if threshold.origin == "calibration" and len(distinct) > 1 and _flags_nothing(threshold, scores, usable):
            found[key] = _too_coarse(threshold, scores[usable], float(key))
            if float(key) == targets[-1] and detector.given_threshold is None:
                found[STRICTEST] = Threshold.fixed("strictest", distinct[-2], len(scores), draws.width)
    if detector.given_threshold is not None:
        found[GIVEN] = Threshold.fixed("given", detector.given_threshold, len(scores), draws.width)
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
        lacking += " with a score" * bool(np.isnan(scores[~texts.is_ai]).any())
    if len(usable) and texts.in_data.all():
        lacking += ". Without --calibration, half of the data's human documents calibrate"
    return Threshold("calibration", domains, values, {each: len(rows) for each, rows in enough.items()}, f"{lacking}.")


def _it_takes(target: float) -> str:
    takes = counted(rows_needed(target), "human text")
    return f"Calibrating a threshold for {as_rate(target)} false positives takes {takes}"


def _flags_nothing(threshold: Threshold, scores: np.ndarray, usable: np.ndarray) -> bool:
    """Whether ties have pushed the threshold up to the highest score of all, as with a detector that says yes or no."""
    return bool(threshold.by_domain) and np.nanmin(threshold.by_text[usable]) == np.nanmax(scores)


def _too_coarse(threshold: Threshold, human_scores: np.ndarray, target: float) -> Threshold:
    lacking = (
        f"No threshold meets {as_rate(target)} false positives and flags anything, as "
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
        name = name if name in is_probability or f"callable:{name}" not in is_probability else f"callable:{name}"
        if name not in is_probability:
            hint = suggest(name, is_probability)
            raise UserError(f"--threshold {option} names no detector that is evaluated. {hint}")
        if name in thresholds:
            raise UserError(f"--threshold is given twice for '{name}'.")
        try:
            value = float(typed)
        except ValueError:
            value = math.nan
        if is_probability[name] and not 0 <= value <= 1:
            hint = "The `verdicts` of results.json give thresholds in that form"
            raise UserError(f"The --threshold of '{name}' is a probability between 0 and 1, not '{typed}'. {hint}.")
        if not abs(value) < MAX_SCORE:
            raise UserError(f"The --threshold of '{name}' must be a number, not '{typed}'.")
        thresholds[name] = log_odds(value) if is_probability[name] else value
    return thresholds


def as_typed(detector: Detector, score: float) -> float:
    """A threshold as `--threshold` takes it. It is never rounded down, which would flag the texts that tie with it."""
    if not detector.is_probability:
        return score
    low, high = 0.0, float(log_odds(0) < score)
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if log_odds(middle) < score else (low, middle)
    # Several probabilities have the same log-odds. A function that returned 0.9 gets 0.9 back.
    rounded = (float(f"{high:.{digits}g}") for digits in range(1, 17))
    return next((each for each in rounded if log_odds(each) == score), high)


def rounded_up(threshold: float, digits: int = 8) -> float:
    """A threshold is the score of a human text, which one rounded down would flag."""
    return float(Context(digits, ROUND_CEILING).create_decimal(repr(threshold)))


def as_shown(detector: Detector, score: float, next_score: float) -> str:
    """A threshold for people to copy: rounded up, to as many digits as keep it below the next score."""
    exact, on_scale = as_typed(detector, score), log_odds if detector.is_probability else float
    rounded = (rounded_up(exact, digits) for digits in range(4, 16))
    highest = min(next_score, log_odds(1)) if detector.is_probability else next_score
    return repr(next((each for each in rounded if on_scale(each) < highest), exact)).removesuffix(".0")


def as_score(detector: Detector, score: float) -> float:
    """A text's score on the scale of `as_typed`."""
    return float(expit(score) if detector.is_probability else score)
