"""The report's two leading pictures: attacks by detectors, and false positives by slice. Each detector has a panel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from stealthrl.bootstrap import Estimate
from stealthrl.evaluation.audit import Audit
from stealthrl.evaluation.fairness import Slice
from stealthrl.evaluation.report.finding import column_name, target_name
from stealthrl.evaluation.table import SHORT
from stealthrl.evaluation.thresholds import as_rate
from stealthrl.evaluation.verdicts import Verdict
from stealthrl.messages import percent
from stealthrl.pages import as_svg, literal

MAX_SLICES = 14

_DARK, _LIGHT, _ALARM = "#1456a0", "#a9c4e4", "#c0392b"
_PLAIN = {SHORT: SHORT.removeprefix("short: "), "esl": "English learners"}
_PANELS_IN_A_ROW = 5
_ROW_INCHES, _LABEL_INCHES, _PANELS_INCHES = 0.24, 1.9, 3.5
_LABEL_CHARACTERS, _CHARACTER_INCHES = 30, 0.068
_SLANT = 25  # Degrees, of names that are wider than their panel.


@dataclass(frozen=True)
class _Bar:
    rate: Estimate
    colour: str = _LIGHT
    dark_part: float = 0.0


def attacks_by_detectors(audit: Audit) -> str | None:
    verdicts = list(audit.leading.values())
    panels = [[_Bar(a.evasion, dark_part=a.faithful_evasion.value or 0) for a in each.attacks] for each in verdicts]
    labels = [attack.method.title or attack.method.name for attack in verdicts[0].attacks]
    order = sorted(range(len(labels)), key=lambda row: -sum(bars[row].rate.value or 0 for bars in panels))
    legend = [Patch(color=_DARK, label="with the meaning kept"), Patch(color=_LIGHT, label="in any other way")]
    title = "Caught AI texts that each attack gets past the detector"
    return _chart(title, [labels[row] for row in order], verdicts, [[own[r] for r in order] for own in panels], legend)


def false_positives_by_slice(audit: Audit) -> str | None:
    verdicts, table = list(audit.leading.values()), audit.table
    ranks: dict[Slice, tuple[bool, float]] = {}
    for rate in (rate for verdict in verdicts for rate in verdict.slices if rate.others_fpr is not None):
        ranks[rate.slice] = max(ranks.get(rate.slice, (False, 0)), (rate.beyond_chance, rate.fpr))
    slices = sorted(ranks, key=ranks.__getitem__, reverse=True)[:MAX_SLICES]
    edits = [method for method in table.methods if table.edits_humans(method)]
    panels = []
    for verdict in verdicts:
        alarming = {rate.slice for rate in verdict.slices if rate.beyond_chance}
        edited = {e.method.name: _Bar(e.fpr, _ALARM if e.beyond_chance else _LIGHT) for e in verdict.innocent_edits}
        bars = [_Bar(verdict.card.fpr(verdict.target, s.rows), _ALARM if s in alarming else _LIGHT) for s in slices]
        panels.append([_Bar(verdict.fpr, _DARK), *bars, *(edited.get(m.name, _Bar(Estimate())) for m in edits)])
    labels = [
        "All human texts",
        *(f"{column_name(each.column).capitalize()}: {_PLAIN.get(each.value, each.value)}" for each in slices),
        *(f"All, + {method.title}" for method in edits),
    ]
    legend = [Patch(color=_ALARM, label="raised beyond chance"), Patch(color=_LIGHT, label="not shown to be raised")]
    title = "Human texts wrongly flagged"
    title += f", in the {MAX_SLICES} worst of {len(ranks):,} slices" if len(ranks) > MAX_SLICES else ", by slice"
    return _chart(title, labels, verdicts, panels, legend, marks_target=True)


def _chart(
    title: str,
    labels: list[str],
    verdicts: Sequence[Verdict],
    panels: list[list[_Bar]],
    legend: list[Patch],
    marks_target: bool = False,
) -> str | None:
    if not (ends := [bar.rate.interval[1] for bars in panels for bar in bars if bar.rate.interval]):
        return None
    bands = -(-len(panels) // _PANELS_IN_A_ROW)
    across = -(-len(panels) // bands)
    targets = [as_rate(each.target) if each.safe else each.target for each in verdicts]
    names = [each.card.detector.name for each in verdicts]
    if len(set(targets)) > 1:
        names = [f"{name}, at {target}" for name, target in zip(names, targets, strict=True)]
    else:
        title += f"\nat {target_name(verdicts[0].target)}"
    names = [literal(name) for name in names]
    is_slanted = max(map(len, names)) * _CHARACTER_INCHES > _PANELS_INCHES / across - 0.1
    heading_inches = 0.2 + is_slanted * max(map(len, names)) * _CHARACTER_INCHES * math.sin(math.radians(_SLANT))
    height = 0.8 + bands * (_ROW_INCHES * len(labels) + heading_inches)
    figure = Figure(figsize=(_LABEL_INCHES + _PANELS_INCHES, height), layout="constrained")
    figure.suptitle(title, fontsize=11, x=0.01, ha="left")
    grid = figure.subplots(bands, across, sharey=True, squeeze=False)
    longest = max(*ends, 0.1) if marks_target else 1
    for axes, verdict, name, bars in zip(grid.flat, verdicts, names, panels, strict=False):
        _draw(axes, bars, longest, label_room=0.11 * across)
        if is_slanted:  # The layout would make room beside each name, where they can overlap the panel before.
            axes.text(
                0.7,
                1.01,
                name,
                rotation=-_SLANT,
                ha="right",
                rotation_mode="anchor",
                fontsize=8,
                transform=axes.transAxes,
                in_layout=False,
            )
            axes.set_title(" ", pad=72 * (heading_inches - 0.25))
        else:
            axes.set_title(name, fontsize=8, loc="left")
        if marks_target and verdict.safe:
            axes.axvline(float(verdict.target), color="0.2", linestyle=":", linewidth=1)
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    grid[0, 0].set_yticks(range(len(labels)), [literal(label, _LABEL_CHARACTERS) for label in labels])
    grid[0, 0].set_ylim(len(labels) - 0.5, -0.5)
    lines = [Line2D([], [], color="0.2", linewidth=0.8, label="95% interval")]
    if marks_target and any(verdict.safe for verdict in verdicts):
        lines.append(Line2D([], [], color="0.2", linestyle=":", linewidth=1, label="target"))
    options = {"fontsize": 8, "frameon": False, "handlelength": 1.2, "columnspacing": 1.2}
    figure.legend(handles=[*legend, *lines], loc="outside lower center", ncols=4, **options)
    return as_svg(figure)


def _draw(axes: Axes, bars: list[_Bar], longest: float, label_room: float) -> None:
    right = longest / (1 - min(label_room, 0.55))
    for row, bar in enumerate(bars):
        rate = bar.rate
        axes.barh(row, right, 0.86, color="#f1f3f6")
        if rate.value is not None and rate.interval:
            axes.barh(row, [rate.value, bar.dark_part], 0.7, color=[bar.colour, _DARK])
            axes.plot(rate.interval, (row, row), color="0.2", linewidth=0.8, solid_capstyle="butt")
        shown = "\u2013" if rate.value is None else percent(rate.value)
        axes.text(right, row, shown, ha="right", va="center", fontsize=8, in_layout=False)
    axes.set(xlim=(0, right), xticks=[])
    axes.tick_params(left=False, labelsize=9)
    axes.spines[:].set_visible(False)
