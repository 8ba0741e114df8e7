"""A run's report.html: curves and samples, in one file that opens offline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from stealthrl.config.schema import Config
from stealthrl.files import write_atomically
from stealthrl.pages import as_image, literal, new_axes, render
from stealthrl.training.run_folder import RunFolder
from stealthrl.training.symptoms import symptoms
from stealthrl.training.validation import best_row

_CURVES = {
    "reward": "Reward",
    "gate": "The gate, and its parts",
    "evasion": "Evasion, before the gate",
    "copied": "Share of word triples copied",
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
_GROUPS_SHOWN_A_STEP = 2


def write_report(folder: RunFolder, config: Config) -> None:
    metrics = folder.metric_rows()
    shown_steps = {metrics[index]["step"] for index in (0, len(metrics) // 2, -1)}
    groups: dict[tuple[int, int], list[dict[str, Any]]] = defaultdict(list)
    for row in folder.sample_rows():
        if row["step"] in shown_steps and row["group_index"] < _GROUPS_SHOWN_A_STEP and row["reward"] is not None:
            groups[row["step"], row["group_index"]].append(row)

    validations = folder.validation_rows()
    charts = {
        title: _chart(title, metrics, _lines(metrics, key)) for key, title in _CURVES.items() if key in metrics[-1]
    }
    if any(row["flagged_sources"] for row in validations):
        title = "Evasion on held-back sources"
        charts = {title: _chart(title, validations, _VALIDATED)} | charts
    page = render(
        "training/report.html.jinja",
        config=config,
        config_text=folder.config.read_text(encoding="utf-8"),
        first=metrics[0],
        last=metrics[-1],
        charts=charts,
        symptoms=symptoms(config, metrics).values(),
        calibration=folder.read_calibration() or {},
        validations=validations,
        best=best_row(validations, config.validation.best_by),
        groups=[sorted(rows, key=lambda row: -row["reward"]) for _, rows in sorted(groups.items(), reverse=True)],
    )
    write_atomically(folder.report, page.encode())


def _lines(metrics: Sequence[Mapping[str, float]], key: str) -> dict[str, str]:
    """Parts of a measure, such as `detector/NAME`, are drawn beside it."""
    parts = {name: name.partition("/")[2] for name in metrics[-1] if name.startswith(f"{key}/")}
    return {key: "all together"} | (parts if len(parts) > 1 else {})


def _chart(title: str, log: Sequence[Mapping[str, Any]], labels: Mapping[str, str]) -> str:
    axes = new_axes(title, (4.2, 2.6))
    for index, (name, label) in enumerate(labels.items()):
        rows = [row for row in log if row.get(name) is not None]
        axes.plot(
            [row["step"] for row in rows],
            [row[name] for row in rows],
            label=literal(label),
            linewidth=1 if index else 2,
            marker="." if len(rows) <= 50 else "",
        )
    if len(labels) > 1:
        axes.legend(fontsize=7, framealpha=0.5)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return as_image(axes)
