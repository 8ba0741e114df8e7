"""A sweep's learning curves: a chart for each figure in the report, and the main ones together in curves.svg."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stealthrl.pages import as_image, as_svg, literal, new_axes, titled
from stealthrl.sweeps.folder import Run
from stealthrl.sweeps.metrics import LAST_STEPS, TRAINING, VALIDATION

Curve = dict[int, list[float]]  # At each step, a value for each seed.
Charts = Mapping[str, Mapping[str, Curve]]  # By title, and then by arm.

_MAIN_TITLES = (
    f"Validation: {VALIDATION['faithful_evasion']}",
    *(f"Training: {TRAINING[key]}" for key in ("detector", "entailment", "copied", "quality", "kl")),
)
_COLUMNS = 3
_COLOURS = 10  # In Matplotlib's cycle.
_LINE_STYLES = ("-", "--", ":", "-.")


def curves(runs: Sequence[Run]) -> Iterator[tuple[str, dict[str, Curve]]]:
    """Each chart's title, with a curve for every arm. An arm with no finished run shows those under way."""
    finished = [run for run in runs if run.is_finished()]
    shown = finished + [run for run in runs if all(other.arm != run.arm for other in finished)]
    for stage, titles, logs, window in (
        ("Validation", VALIDATION, [run.folder.validation_rows() for run in shown], 1),
        ("Training", TRAINING, [run.folder.metric_rows() for run in shown], LAST_STEPS),
    ):
        for key, title in titles.items():
            by_arm: dict[str, Curve] = {run.arm: defaultdict(list) for run in runs}
            for run, rows in zip(shown, logs, strict=True):
                values = []
                for row in (row for row in rows if row.get(key) is not None):
                    values.append(row[key])
                    by_arm[run.arm][row["step"]].append(statistics.fmean(values[-window:]))
            if any(by_arm.values()):
                yield f"{stage}: {title}", by_arm


def chart_images(charts: Charts) -> dict[str, str]:
    return {title: as_image(_drawn(new_axes(title, (4.2, 2.6)), by_arm)) for title, by_arm in charts.items()}


def legend_image(arms: Sequence[str]) -> str:
    """One legend for all the charts, as a dozen names would cover any of them."""
    axes = _drawn(new_axes("", (10, _legend_height(len(arms)))), {arm: {} for arm in arms})
    axes.set_axis_off()
    legend = axes.legend(loc="center left", ncols=_COLUMNS, frameon=False, fontsize=9, borderaxespad=0)
    legend.set_in_layout(False)
    return as_image(axes)


def main_figure(charts: Charts) -> str | None:
    """The charts that compare arms whatever their reward, as one SVG."""
    if not (titles := [title for title in _MAIN_TITLES if title in charts]):
        return None
    rows, arms = math.ceil(len(titles) / _COLUMNS), len(charts[titles[0]])
    figure = Figure(figsize=(10, 2.4 * rows + _legend_height(arms)), layout="constrained")
    for place, title in enumerate(titles, start=1):
        axes = _drawn(titled(figure.add_subplot(rows, _COLUMNS, place), title), charts[title])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper left", ncols=_COLUMNS + 1, frameon=False)
    return as_svg(figure)


def _legend_height(arms: int) -> float:
    return 0.2 + 0.22 * math.ceil(arms / _COLUMNS)


def _drawn(axes: Axes, by_arm: Mapping[str, Curve]) -> Axes:
    """Draws each arm's mean over seeds as a line, and their range as a band. An arm looks the same in every chart."""
    for index, (arm, curve) in enumerate(by_arm.items()):
        steps, colour = sorted(curve), f"C{index % _COLOURS}"
        means, lowest, highest = ([pick(curve[step]) for step in steps] for pick in (statistics.fmean, min, max))
        line, marker = _LINE_STYLES[index // _COLOURS % len(_LINE_STYLES)], "." if len(steps) <= 10 else ""
        axes.plot(steps, means, label=literal(arm), color=colour, linestyle=line, marker=marker)
        axes.fill_between(steps, lowest, highest, color=colour, alpha=0.15, linewidth=0)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes
