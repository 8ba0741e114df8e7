"""Calibrates each training detector's threshold, and turns its scores into P(AI) and evasion."""

import json
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stealthrl.bootstrap import allowed_above, threshold_at
from stealthrl.config import BUILT_IN, Config, DetectorConfig
from stealthrl.config.detectors import SHIPPED_WORDS
from stealthrl.data.reader import read_records
from stealthrl.errors import UserError
from stealthrl.limits import MAX_TEXT_CHARACTERS
from stealthrl.models.hub import THRESHOLDS_FILE, ModelRef, file_beside_weights
from stealthrl.records import Record
from stealthrl.text import count_words, is_english

THRESHOLDS_FORMAT = 1

# A classifier's scores for human text spread over about this many log-odds. Zero-shot scores are scaled to match.
_LOG_ODDS_PER_SPREAD = 3.0
_CERTAINTY_MARGIN = 1e-12  # Keeps the log-odds of 0 and 1 finite.
_NORMAL = statistics.NormalDist()


@dataclass(frozen=True)
class Calibrated:
    threshold: float
    spread: float | None  # The standard deviation of a zero-shot score over human text. None for log-odds.
    origin: Literal["data", "shipped", "assumed"]
    human_rows: int = 0
    spot_checks: tuple[float | None, ...] = ()  # Its scores of a few of those rows, which show if it has changed.
    changed_after_step: int = 0  # If a resumed run found it changed, and set this threshold anew.


@dataclass(frozen=True)
class Shipped:
    """Thresholds that come with a detector, by target FPR, and the texts that they hold for."""

    thresholds: Mapping[float, float]
    words: tuple[int, int]
    is_for_english: bool = False

    def covers(self, text: str) -> bool:
        return self.words[0] <= count_words(text) <= self.words[1] and (not self.is_for_english or is_english(text))

    @property
    def scope(self) -> str:
        return f"{'English ' * self.is_for_english}texts of {self.words[0]:,} to {self.words[1]:,} words"


Calibration = Mapping[str, Calibrated]  # By detector.


def expected_fpr(rows: int, target_fpr: float) -> float:
    """The FPR to expect on new text from a threshold that was calibrated on this many rows."""
    return float(allowed_above(rows, target_fpr) + 1) / (rows + 1)


def rows_needed(target_fpr: float) -> int:
    """The fewest human rows that can calibrate a threshold. With fewer, it would just be their maximum."""
    return math.ceil(1 / target_fpr - 1e-9)


def calibrate(detector: DetectorConfig, target_fpr: float, human_scores: Sequence[float]) -> Calibrated | None:
    """The threshold that these scores give, if there are enough of them."""
    if len(human_scores) < rows_needed(target_fpr):
        return None
    spread = statistics.stdev(human_scores) if detector.is_zero_shot else None
    return Calibrated(threshold_at(human_scores, target_fpr), spread or None, "data", len(human_scores))


def default_calibration(config: Config, sources: Sequence[Record]) -> Calibration:
    """Thresholds for want of human rows: the shipped ones if they hold for every source, and else P(AI) 0.5."""
    target, found = config.calibration.target_fpr, {}
    for detector in config.reward.scored_detectors:
        shipped = shipped_thresholds(detector, config)
        if shipped and target in shipped.thresholds and all(shipped.covers(source.text) for source in sources):
            known, spreads_apart = shipped.thresholds, _NORMAL.inv_cdf(0.99) - _NORMAL.inv_cdf(0.95)
            spread = (known[0.01] - known[0.05]) / spreads_apart if detector.is_zero_shot else None
            found[detector.name] = Calibrated(known[target], spread, "shipped")
        else:
            found[detector.name] = Calibrated(_sigmoid_of(detector)[0], None, "assumed")
    return found


def shipped_thresholds(detector: DetectorConfig, config: Config) -> Shipped | None:
    """A built-in detector's thresholds, or those that a repaired one carries. Both were set in float32."""
    if detector.ai_label or not detector.model_names or config.scoring.dtype != "float32":
        return None
    if detector.shipped:
        return Shipped(detector.shipped.thresholds, SHIPPED_WORDS, is_for_english=True)
    model = ModelRef.of(detector.model_names[0], config)
    if detector.is_zero_shot or not (path := file_beside_weights(model, THRESHOLDS_FILE)):
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > THRESHOLDS_FORMAT:
            raise UserError(f"{path} has format {stored['format']}, which needs a later StealthRL.")
        shortest, longest = stored.get("words") or _lengths_beside(path)
        offered = stored.get("recommended") or stored["overall"]  # Version 0.1.0 recommended none.
        return Shipped({float(fpr): float(each["score"]) for fpr, each in offered.items()}, (shortest, longest))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged. Without it, thresholds come from your data's human rows.") from None


def _lengths_beside(thresholds_file: Path) -> tuple[int, int]:
    """Version 0.1.0 stored no lengths. The rows that set its thresholds lie beside the model, unless that has moved."""
    if not (held_out := thresholds_file.resolve().parents[1] / "held_back.jsonl").is_file():
        return 0, MAX_TEXT_CHARACTERS
    lengths = [count_words(row.text) for row in read_records(str(held_out), "utf-8") if row.label == "human"]
    return min(lengths), max(lengths)


def calibration_warnings(config: Config, calibration: Calibration) -> Iterator[str]:
    target = config.calibration.target_fpr
    for detector in config.reward.scored_detectors:
        name, origin = detector.name, calibration[detector.name].origin
        if origin != "data" and detector.is_zero_shot and not detector.shipped and detector.sigmoid_centre is None:
            yield f"{name}'s P(AI) was fitted for its default model. Set sigmoid_centre and sigmoid_scale."
        if origin == "assumed":
            yield (
                f"No threshold is known for {name} at {target * 100:g}% FPR, on such texts and in this precision, so "
                f"log-odds 0 is used. To calibrate it, train on data with {rows_needed(target)} or more human rows."
            )


def log_odds(probability: float) -> float:
    if not 0 <= probability <= 1:
        raise ValueError(f"{probability} is not a probability")
    return math.log(max(probability, _CERTAINTY_MARGIN) / max(1 - probability, _CERTAINTY_MARGIN))


def ai_probability(detector: DetectorConfig, score: float, calibrated: Calibrated | None = None) -> float:
    centre, scale = _sigmoid_of(detector, calibrated)
    return _sigmoid((score - centre) / scale)


def evasion(detector: DetectorConfig, score: float, calibrated: Calibrated, scale: float, margin: float = 0) -> float:
    """A reward in (0, 1): 0.5 at `margin` below the threshold, higher for lower scores. Both settings are log-odds."""
    unit = calibrated.spread / _LOG_ODDS_PER_SPREAD if calibrated.spread else _sigmoid_of(detector)[1]
    return _sigmoid(((calibrated.threshold - score) / unit - margin) / scale)


def _sigmoid_of(detector: DetectorConfig, calibrated: Calibrated | None = None) -> tuple[float, float]:
    """The centre and scale of the sigmoid that gives P(AI): the user's, else the calibrated, else the shipped ones."""
    centre, scale = BUILT_IN[detector.name].sigmoid if detector.is_zero_shot else (0.0, 1.0)
    if calibrated and calibrated.origin == "data" and calibrated.spread:
        centre, scale = calibrated.threshold, calibrated.spread
    return centre if detector.sigmoid_centre is None else detector.sigmoid_centre, detector.sigmoid_scale or scale


def _sigmoid(log_odds: float) -> float:
    return math.exp(min(log_odds, 0)) / (1 + math.exp(-abs(log_odds)))
