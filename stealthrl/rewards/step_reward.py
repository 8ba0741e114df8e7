"""From the scorers' raw measures to a step's rewards. All normalising happens here, once, over the whole step."""

from collections.abc import Mapping, Sequence

import torch

from stealthrl.config.detectors import BUILT_IN
from stealthrl.config.schema import Config, DetectorConfig, RewardWeights
from stealthrl.errors import RunError
from stealthrl.records import Record, Reward, Score, ScoreFailure
from stealthrl.rewards.composite_reward import CompositeReward
from stealthrl.rewards.fairness_metrics import ESL, NATIVE, NEITHER, compute_fairness_proxy
from stealthrl.rewards.quality_reward import quality_score

_GROUP_LABELS: dict[str | None, int] = {"esl": ESL, "native": NATIVE}


def ai_probability(detector: DetectorConfig, score: float) -> float:
    centre, scale = BUILT_IN[detector.name].sigmoid if detector.is_zero_shot else (0.0, 1.0)
    centre = centre if detector.sigmoid_centre is None else detector.sigmoid_centre
    return torch.tensor((score - centre) / (detector.sigmoid_scale or scale), dtype=torch.float64).sigmoid().item()


def step_rewards(
    config: Config, sources: Sequence[Record], scores: Sequence[Mapping[str, Score]]
) -> list[Reward | ScoreFailure]:
    """One result a sample, given its source and its scores by scorer. A failed sample counts nowhere."""
    failures = [_first_failure(sample) for sample in scores]
    kept = [index for index, failure in enumerate(failures) if failure is None]
    _check_scorers_work(scores, failures)
    terms = [_raw_terms(config, scores[index]) for index in kept]

    def column(name: str) -> list[float]:
        return [sample.get(name, 0.0) for sample in terms]  # A term without weight has no scorer.

    groups = [_GROUP_LABELS.get(sources[index].group, NEITHER) for index in kept]
    fairness = compute_fairness_proxy(column("detector"), groups, config.reward.fairness_mode)
    composite = CompositeReward(**config.reward.model_dump(include=set(RewardWeights.model_fields)))
    totals = composite.compute(column("detector"), column("semantic"), column("quality"), fairness)
    rewards = (
        Reward(total + sample.get("custom", 0.0), {**sample, "fairness": penalty})
        for sample, total, penalty in zip(terms, totals.tolist(), fairness.tolist(), strict=True)
    )
    return [failure or next(rewards) for failure in failures]


def _check_scorers_work(scores: Sequence[Mapping[str, Score]], failures: Sequence[ScoreFailure | None]) -> None:
    """A failure here and there is left out. A scorer that fails on all that it can judge is down."""
    for name in scores[0]:
        judged = [sample[name] for sample in scores if sample[name] is not None]
        reasons = [score.reason for score in judged if isinstance(score, ScoreFailure)]
        if len(reasons) == len(judged) >= len(scores) / 2:
            raise RunError(f"Scorer '{name}' failed on every text of a step. {reasons[0]}")
    if all(failures):
        raise RunError(f"No sample of a step could be scored. {next(filter(None, failures)).reason}")


def _first_failure(scores: Mapping[str, Score]) -> ScoreFailure | None:
    failed = (ScoreFailure(f"{name}: {s.reason}") for name, s in scores.items() if isinstance(s, ScoreFailure))
    return next(failed, None)


def _raw_terms(config: Config, scores: Mapping[str, Score]) -> dict[str, float]:
    measured = {name: score for name, score in scores.items() if isinstance(score, dict)}
    too_short = len(measured) < len(scores)
    terms = {"too_short": float(too_short)}

    if detectors := [detector for detector in config.reward.detectors if detector.name in scores]:
        for detector in detectors:
            name = detector.name
            terms[f"detector/{name}"] = 1.0 if too_short else ai_probability(detector, measured[name]["score"])
        weighted = sum(detector.weight * terms[f"detector/{detector.name}"] for detector in detectors)
        terms["detector"] = weighted / sum(detector.weight for detector in detectors)
    if "semantic" in scores:
        terms["semantic"] = 0.0 if too_short else measured["semantic"]["bertscore"]
    if "quality" in scores:
        terms["quality"] = 0.0 if too_short else quality_score(config.quality, **measured["quality"])
        terms |= measured.get("quality", {})
    if "custom" in measured:
        terms["custom"] = measured["custom"]["score"]
    return terms
