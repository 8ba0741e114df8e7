"""The faithful reward, R = gate x (floor + w1 evasion + 0.1 w2 semantic + 0.1 w3 quality).

The gate is a product of checks, each in [0, 1]. As it multiplies, meaning cannot be traded for evasion.
"""

import math
from collections.abc import Mapping

from stealthrl.config import Config, scheduled
from stealthrl.meaning.gate import entailment_check, ramp, text_checks
from stealthrl.records import Sample
from stealthrl.scoring.thresholds import Calibration, evasion

Terms = dict[str, float]

GATES = ("entailment", "facts", "not_copied", "complete", "clean", "fluent")
_ORDINARY_PERPLEXITY = 40.0  # A floor on the source's perplexity, so that a bland source sets no unfair bar.
_SMALL = 0.1  # Enough to order rewrites that evade alike, and too little to pay for staying close to the source.


def faithful_terms(config: Config, sample: Sample, raw: Terms, calibration: Calibration) -> Terms:
    """A sample's gate, its checks and its evasion, and under `part/` the amounts that add up to the reward."""
    reward, measured, too_short = config.reward, sample.measures, raw["too_short"]
    passed = dict.fromkeys(GATES, 0.0) if too_short else _checks(config, sample)
    gate = math.prod(passed.values())

    evaded = dict.fromkeys((each.name for each in reward.scored_detectors), 0.0)
    for each in () if too_short else reward.scored_detectors:
        score = measured[each.name]["score"]
        evaded[each.name] = evasion(each, score, calibration[each.name], reward.evasion_scale, reward.evasion_margin)
    terms = {"gate": gate, **{f"gate/{name}": value for name, value in passed.items()}}
    terms |= ensemble(config, "evasion", evaded)

    parts = {
        "floor": scheduled(reward.floor, sample.step or config.trainer.max_steps),  # Outside training, its last value.
        "evasion": reward.detector_weight * terms.get("evasion", 0.0),
        "semantic": _SMALL * reward.semantic_weight * max(0.0, raw["semantic"]),
        "quality": _SMALL * reward.quality_weight * raw["quality"],
    }
    return terms | {f"part/{name}": gate * value for name, value in parts.items()}


def ensemble(config: Config, term: str, by_detector: Mapping[str, float]) -> Terms:
    """The detectors' weighted mean under the term's name, and each one's value under `term/detector`."""
    if not by_detector:
        return {}
    weights = {each.name: each.weight for each in config.reward.detectors if each.name in by_detector}
    mean = sum(weights[name] * value for name, value in by_detector.items()) / sum(weights.values())
    return {term: mean, **{f"{term}/{name}": value for name, value in by_detector.items()}}


def _checks(config: Config, sample: Sample) -> Terms:
    semantic, quality = sample.measures["semantic"], sample.measures["quality"]
    surprise = quality["perplexity"] / max(quality.get("source_perplexity", 0), _ORDINARY_PERPLEXITY)
    by_text = text_checks(sample.pair, sample.cut_off, config.rollout.word_swaps)
    return {"entailment": entailment_check(semantic), **by_text, "fluent": ramp(surprise, 5.0, 2.5)}
