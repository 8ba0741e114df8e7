"""A run's report.html: its curves, its samples, and signs that it is learning the wrong thing or nothing."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from stealthrl.config import Config
from stealthrl.files import write_atomically
from stealthrl.pages import as_image, literal, new_axes, render
from stealthrl.training.run_folder import RunFolder
from stealthrl.training.validation import best_row

_CURVES = {
    "reward": "Reward",
    "gate": "The gate and its checks",
    "evasion": "Evasion, before the gate",
    "copied": "Share of trigrams copied",
    "entailment": "Entailment, the weaker direction",
    "detector": "P(AI) by the detectors (lower evades)",
    "semantic": "BERTScore F1 against the source",
    "quality": "Quality",
    "custom": "Custom term",
    "kl": "KL from the reference, per token",
    "entropy": "Entropy, per token",
    "completion_length": "Tokens in a completion",
    "cut_off": "Share cut off at the token limit",
    "grad_norm": "Gradient norm",
    "logprob_mismatch": "Log-prob gap of sampler and learner",
}
_VALIDATED = {"faithful_evasion": "faithful", "strict_evasion": "strict", "evasion": "meaning unchecked"}
_GROUPS_SHOWN_PER_STEP = 2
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


def write_report(folder: RunFolder, config: Config) -> None:
    metrics = folder.metric_rows()
    shown_steps = {metrics[index]["step"] for index in (0, len(metrics) // 2, -1)}
    groups: dict[tuple[int, int], list[dict[str, Any]]] = defaultdict(list)
    for row in folder.sample_rows():
        if row["step"] in shown_steps and row["group_index"] < _GROUPS_SHOWN_PER_STEP and row["reward"] is not None:
            groups[row["step"], row["group_index"]].append(row)

    validations = folder.validation_rows()
    curves = {key: title for key, title in _CURVES.items() if key in metrics[-1]}
    charts = {title: _chart(title, metrics, _lines(metrics, key)) for key, title in curves.items()}
    if any(row["flagged_sources"] for row in validations):
        title = "Evasion on held-out sources"
        charts = {title: _chart(title, validations, _VALIDATED)} | charts
    calibration = folder.read_calibration() or {}
    changes = {name: own.changed_after_step for name, own in calibration.items() if own.changed_after_step}
    warnings = [
        f"{name} changed after step {step}. A jump there in any curve is not the policy's doing."
        for name, step in changes.items()
    ]
    page = render(
        "training/report.html.jinja",
        config=config,
        config_text=folder.config.read_text(encoding="utf-8"),
        first=next((row for row in metrics if row["step"] > max(changes.values(), default=0)), metrics[-1]),
        last=metrics[-1],
        charts=charts,
        symptoms=[*warnings, *symptoms(config, metrics).values()],
        calibration=calibration,
        validations=validations,
        best=best_row(validations, config.validation.best_by),
        groups=[sorted(rows, key=lambda row: -row["reward"]) for _, rows in sorted(groups.items(), reverse=True)],
    )
    write_atomically(folder.report, page.encode())


def _lines(metrics: Sequence[Mapping[str, float]], key: str) -> dict[str, str]:
    """The labels of a chart's lines by metric: the metric itself, and any breakdown such as `detector/NAME`."""
    parts = {name: name.partition("/")[2] for row in metrics for name in row if name.startswith(f"{key}/")}
    return {key: "all together"} | (parts if len(parts) > 1 else {})


def _chart(title: str, log: Sequence[Mapping[str, Any]], labels: Mapping[str, str]) -> str:
    axes = new_axes(title, (4.2, 2.6))
    for index, (name, label) in enumerate(labels.items()):
        rows = [row for row in log if row.get(name) is not None]
        steps, values = [row["step"] for row in rows], [row[name] for row in rows]
        marker = "." if len(rows) <= 50 else ""
        axes.plot(steps, values, label=literal(label), linewidth=1 if index else 2, marker=marker)
    if len(labels) > 1:
        axes.legend(fontsize=7, framealpha=0.5)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return as_image(axes)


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
    weights |= {"evasion": reward.detector_weight, "custom": 1}
    return {
        f"constant {term}": f"The {term} term is the same for all rewrites of a source, so it teaches nothing. "
        f"{_ADVICE_ON_A_CONSTANT.get((reward.mode, term), '')}".strip()
        for term, weight in weights.items()
        if weight and now.get(f"spread/{term}") == 0
    }


def _means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: statistics.fmean(row[name] for row in rows if name in row) for name in rows[-1]}
