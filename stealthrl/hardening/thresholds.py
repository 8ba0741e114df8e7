"""The thresholds that go with a detector, from human rows that it never trained on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stealthrl.calibration import THRESHOLDS_FORMAT, ai_probability, calibrate, rows_needed
from stealthrl.config.schema import DetectorConfig
from stealthrl.errors import RunError
from stealthrl.evaluation.calibration import TARGETS
from stealthrl.records import Measures, Record

KINDS = {"overall": "of all human text", "every_group": "or less of each writer group"}


def thresholds_of(
    detector: DetectorConfig, rows: Sequence[Record], measures: Sequence[Measures | None]
) -> dict[str, Any]:
    """By target FPR. `every_group` is the highest that any group needs, of those with enough rows to tell."""
    by_group = defaultdict(list)
    for row, measured in zip(rows, measures, strict=True):
        if measured:
            by_group[row.group].append(measured["score"])
    scores = [score for own in by_group.values() for score in own]
    if len(scores) < rows_needed(TARGETS[-1]):
        raise RunError(f"{detector.name} gave a score to {len(scores)} human rows, too few to set a threshold.")

    def described(score: float) -> dict[str, float | None]:
        return {"score": score, "probability": None if detector.is_zero_shot else ai_probability(detector, score)}

    found: dict[str, Any] = {"format": THRESHOLDS_FORMAT, "human_rows": len(scores), "overall": {}, "every_group": {}}
    for target in (target for target in TARGETS if len(scores) >= rows_needed(target)):
        overall = calibrate(detector, target, scores).threshold
        found["overall"][str(target)] = described(overall)
        groups = {name: own for name, own in by_group.items() if name and len(own) >= rows_needed(target)}
        if groups:
            highest = max(overall, *(calibrate(detector, target, own).threshold for own in groups.values()))
            found["every_group"][str(target)] = described(highest) | {"groups": sorted(groups)}
    return found


def in_words(thresholds: Mapping[str, Any]) -> Iterator[str]:
    for kind, whose in KINDS.items():
        for target, each in thresholds[kind].items():
            groups = f" ({', '.join(each['groups'])})" if "groups" in each else ""
            advice = f"To flag about {float(target):.0%} {whose}{groups}, flag scores above {each['score']:.4f}"
            yield f"{advice}." if each["probability"] is None else f"{advice}, or P(AI) {each['probability']:.6f}."
