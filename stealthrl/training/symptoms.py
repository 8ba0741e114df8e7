"""Signs in a run's metrics that it is learning the wrong thing, or nothing."""

import statistics
from collections.abc import Mapping, Sequence

from stealthrl.config import Config

_STEPS_AVERAGED = 5  # Each step has different sources, so one alone says little.
_COPYING = 0.8
_CUT_OFF = 0.25
_SHRUNK = 0.5
_ENTROPY_LEFT = 1 / 3
_ADVICE_ON_A_CONSTANT = {
    ("composite", "semantic"): "If no rewrite reaches reward.semantic_min, lower that.",
    ("composite", "quality"): "If no rewrite reaches reward.quality_min, lower that.",
    ("composite", "fairness"): "It varies only for ESL sources, with reward.fairness_mode esl_penalty.",
}


def symptoms(config: Config, metrics: Sequence[Mapping[str, float]]) -> dict[str, str]:
    """Warnings about the latest steps, each under a fixed name so that it can be shown only once."""
    if len(metrics) < min(_STEPS_AVERAGED, config.trainer.max_steps):
        return {}
    first, now = _means(metrics[:_STEPS_AVERAGED]), _means(metrics[-_STEPS_AVERAGED:])
    found = {}
    if now.get("copied", 0) > _COPYING and not config.rollout.word_swaps:  # A few swaps leave most trigrams.
        is_composite = config.reward.mode == "composite"
        advice = "reward.mode faithful pays nothing for that" if is_composite else "Try a new prompt"
        found["copying"] = f"The policy copies: {now['copied']:.0%} of its trigrams are in the source. {advice}."
    if now["cut_off"] > _CUT_OFF:
        cause = "Raise rollout.max_new_tokens" if config.rollout.max_new_tokens else "The policy does not stop"
        found["cut off"] = f"{now['cut_off']:.0%} of the rewrites are cut off. {cause}."
    if now["completion_length"] < _SHRUNK * first["completion_length"]:
        found["length"] = (
            f"Rewrites have collapsed from {first['completion_length']:.0f} tokens to "
            f"{now['completion_length']:.0f}, so they drop much of the source."
        )
    if "entropy" in first and now["entropy"] < _ENTROPY_LEFT * first["entropy"]:
        found["entropy"] = (
            f"Entropy has collapsed from {first['entropy']:.2f} to {now['entropy']:.2f} a token, so a group's rewrites "
            "are much alike. Lower trainer.learning_rate, or raise trainer.kl_beta."
        )
    return found | _constant_terms(config, now)


def _constant_terms(config: Config, now: Mapping[str, float]) -> dict[str, str]:
    if now.get("gate") == 0:
        gates = {name.removeprefix("gate/"): value for name, value in now.items() if name.startswith("gate/")}
        lowest = min(gates, key=gates.__getitem__)
        return {"gate": f"No rewrite passes the gate, so it teaches nothing. The lowest of its checks is '{lowest}'."}
    reward = config.reward
    weights = {term: getattr(reward, f"{term}_weight") for term in ("detector", "semantic", "quality", "fairness")}
    weights |= {"evasion": reward.detector_weight, **{name: term.weight for name, term in reward.custom_terms.items()}}
    return {
        f"constant {term}": f"The {term} term is the same for all rewrites of a source, so it teaches nothing. "
        f"{_ADVICE_ON_A_CONSTANT.get((reward.mode, term), '')}".strip()
        for term, weight in weights.items()
        if weight and now.get(f"spread/{term}") == 0
    }


def _means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: statistics.fmean(row[name] for row in rows if name in row) for name in rows[-1]}
