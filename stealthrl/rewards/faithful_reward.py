"""R = gate x (floor + w1 evasion + 0.1 w2 S + 0.1 w3 Q). Meaning multiplies, so it cannot be traded for evasion."""

import math

import numpy as np

from stealthrl.calibration import Calibration, evasion
from stealthrl.config.schema import Config
from stealthrl.records import Sample
from stealthrl.rewards.gates import GATES, gates
from stealthrl.rewards.terms import Terms, ensemble, measures_of

_SMALL = 0.1  # Enough to order rewrites that evade alike, and too little to pay for staying close to the source.


def faithful_terms(config: Config, sample: Sample, raw: Terms, calibration: Calibration) -> Terms:
    """The gates, evasion, and under `part/` the amounts that add up to the reward."""
    reward, measured, too_short = config.reward, measures_of(sample), raw["too_short"]
    if too_short:
        passed = dict.fromkeys(GATES, 0.0)
    else:
        passed = gates(sample.pair, sample.cut_off, measured["semantic"], measured["quality"])
    gate = math.prod(passed.values())

    evaded = dict.fromkeys((each.name for each in reward.scored_detectors), 0.0)
    for each in () if too_short else reward.scored_detectors:
        score = measured[each.name]["score"]
        evaded[each.name] = evasion(each, score, calibration[each.name], reward.evasion_scale, reward.evasion_margin)
    terms = {"gate": gate, **{f"gate/{name}": value for name, value in passed.items()}}
    terms |= ensemble(config, "evasion", evaded)

    parts = {
        "floor": _floor_at(config, sample.step),
        "evasion": reward.detector_weight * terms.get("evasion", 0.0),
        "semantic": _SMALL * reward.semantic_weight * max(0.0, raw["semantic"]),
        "quality": _SMALL * reward.quality_weight * raw["quality"],
    }
    return terms | {f"part/{name}": gate * value for name, value in parts.items()}


def _floor_at(config: Config, step: int | None) -> float:
    """Outside training, a schedule stands where the run ends."""
    floor = config.reward.floor
    if not isinstance(floor, list):
        return floor
    steps, values = zip(*floor, strict=True)
    return float(np.interp(step or config.trainer.max_steps, steps, values))
