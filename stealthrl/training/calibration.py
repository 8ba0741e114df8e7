"""Sets a run's thresholds on its human rows, and sets them anew if a detector has changed since."""

from collections.abc import Sequence
from dataclasses import replace

from stealthrl.config import Config
from stealthrl.errors import RunError
from stealthrl.messages import counted, warn
from stealthrl.protocols import Scorer
from stealthrl.records import Pair, Record, ScoreFailure
from stealthrl.scoring.fingerprints import trained_on
from stealthrl.scoring.spot_checks import agree, can_show_change, spread_over
from stealthrl.scoring.thresholds import Calibrated, Calibration, calibrate, default_calibration, rows_needed


async def calibrated(
    config: Config, sources: Sequence[Record], humans: Sequence[Record], detectors: Scorer
) -> Calibration:
    target, found = config.calibration.target_fpr, dict(default_calibration(config, sources))
    scored = await detector_scores(detectors, humans) if found and len(humans) >= rows_needed(target) else []
    for detector in config.reward.scored_detectors if scored else ():
        # A repaired detector is overconfident on the rows that it has learnt.
        own, has_learnt = [scores.get(detector.name) for scores in scored], trained_on(detector, humans)
        usable = [score for score, learnt in zip(own, has_learnt, strict=True) if score is not None and not learnt]
        if any(has_learnt):
            warn(f"{detector.name} was trained on {counted(sum(has_learnt), 'human row')}, left out of its threshold.")
        if result := calibrate(detector, target, usable):
            found[detector.name] = replace(result, spot_checks=tuple(spread_over(own)))
    return found


async def recalibrated(
    stored: Calibration, config: Config, sources: Sequence[Record], humans: Sequence[Record], detectors: Scorer
) -> Calibration:
    """The stored thresholds, but new ones for each detector that no longer scores the human rows as it did."""
    functions = {each.name for each in config.reward.scored_detectors if each.is_function}
    # Version 0.1.0 stored no scores. Its models were pinned, so only its functions can have changed.
    doubtful = {name: own for name, own in stored.items() if own.spot_checks or name in functions}
    if not doubtful or len(humans) < rows_needed(config.calibration.target_fpr):
        return stored
    fresh = await detector_scores(detectors, spread_over(humans))
    unproven = [
        name
        for name, own in doubtful.items()
        if not (can_show_change(own.spot_checks) and agree(own.spot_checks, [scores.get(name) for scores in fresh]))
    ]
    new = await calibrated(config, sources, humans, detectors) if unproven else {}
    changed = [name for name in unproven if not is_alike(stored[name], new[name])]
    for name in changed:
        if (before := f"{stored[name].threshold:.6g}") != (now := f"{new[name].threshold:.6g}"):
            warn(f"{name} scores the run's human rows differently now, so its threshold goes from {before} to {now}.")
    return {**stored, **{name: new[name] for name in changed}}


def is_alike(one: Calibrated, other: Calibrated) -> bool:
    """Whether two calibrations on the same rows are of the same detector, as far as they show."""
    checks = list(zip(one.spot_checks, other.spot_checks, strict=False))
    return agree([one.threshold, *(own for own, _ in checks)], [other.threshold, *(own for _, own in checks)])


async def detector_scores(detectors: Scorer, rows: Sequence[Record]) -> list[dict[str, float]]:
    """Each row's scores by detector. A detector that found the row too short, or failed on it, is left out."""
    scores = await detectors.score([Pair("", row.text) for row in rows])
    for name in scores[0] if scores else ():
        reasons = [score.reason for sample in scores if isinstance(score := sample[name], ScoreFailure)]
        if len(reasons) > len(scores) / 2:
            raise RunError(f"Scorer '{name}' failed on {len(reasons)} of {counted(len(scores), 'text')}. {reasons[0]}")
    return [{name: s["score"] for name, s in sample.items() if isinstance(s, dict)} for sample in scores]


def flagged_by(scores: dict[str, float], calibration: Calibration) -> set[str]:
    return {name for name, score in scores.items() if score > calibration[name].threshold}
