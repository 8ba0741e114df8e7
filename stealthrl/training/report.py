"""A run's report.html: curves and samples, in one file that opens offline."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stealthrl.config.schema import Config
from stealthrl.files import write_atomically
from stealthrl.training.run_folder import RunFolder

_CURVES = {
    "reward": "Reward",
    "detector": "P(AI) by the detectors (lower evades)",
    "semantic": "BERTScore F1 against the source",
    "quality": "Quality",
    "custom": "Custom term",
    "kl": "KL from the reference, per token",
    "completion_length": "Tokens in a completion",
    "cut_off": "Share cut off at the token limit",
    "grad_norm": "Gradient norm",
    "logprob_mismatch": "Log-prob gap of sampler and learner",
}
_GROUPS_SHOWN_A_STEP = 2


def write_report(folder: RunFolder, config: Config) -> None:
    metrics = folder.metric_rows()
    shown_steps = {metrics[index]["step"] for index in (0, len(metrics) // 2, -1)}
    groups: dict[tuple[int, int], list[dict[str, Any]]] = defaultdict(list)
    for row in folder.sample_rows():
        if row["step"] in shown_steps and row["group_index"] < _GROUPS_SHOWN_A_STEP and row["reward"] is not None:
            groups[row["step"], row["group_index"]].append(row)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stealthrl.training", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("report.html.jinja").render(
        config=config,
        config_text=folder.config.read_text(encoding="utf-8"),
        first=metrics[0],
        last=metrics[-1],
        charts={title: _chart(metrics, key, title) for key, title in _CURVES.items() if key in metrics[-1]},
        groups=[sorted(rows, key=lambda row: -row["reward"]) for _, rows in sorted(groups.items(), reverse=True)],
    )
    write_atomically(folder.report, page.encode())


def _chart(metrics: Sequence[Mapping[str, float]], key: str, title: str) -> str:
    """An SVG image in base64. Parts of a measure, such as `detector/NAME`, are drawn beside it."""
    figure = Figure(figsize=(4.2, 2.6), layout="constrained")
    axes = figure.subplots()
    parts = [name for name in metrics[-1] if name.startswith(f"{key}/")]
    for name in [key, *parts] if len(parts) > 1 else [key]:
        rows = [row for row in metrics if name in row]
        axes.plot(
            [row["step"] for row in rows],
            [row[name] for row in rows],
            label=name.partition("/")[2][-36:].replace("$", r"\$") or "weighted mean",
            linewidth=2 if name == key else 1,
            marker="." if len(rows) <= 50 else "",
        )
    if len(parts) > 1:
        axes.legend(fontsize=7, framealpha=0.5)
    axes.set_title(title, fontsize=10, loc="left")
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return base64.b64encode(image.getvalue()).decode()
