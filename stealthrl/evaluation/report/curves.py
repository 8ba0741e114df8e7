"""Charts of a detector's scores: ROC curves, distributions, and evasion against meaning."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from stealthrl.evaluation.audit import Audit
from stealthrl.evaluation.table import Method, Table
from stealthrl.evaluation.thresholds import GIVEN, STRICTEST, as_rate
from stealthrl.evaluation.verdicts import Verdict
from stealthrl.pages import as_svg, literal, new_axes

_SIZE = (4.4, 3.6)
_CURVE_POINTS = 200
_MAX_DOTS = 400
_MAX_ATTACKS = 4  # More curves than this cannot be told apart.
_HUMAN_COLOUR = "0.6"

_Style = dict[str, Any]


def detectors_roc(audit: Audit) -> str | None:
    """Every detector's curve on the original texts."""
    cards, original, rows = audit.analysis.cards, audit.table.original, audit.analysis.rows
    curves = []
    for index, card in enumerate(cards):
        style = {"color": f"C{index}", "linestyle": "-" if index < 10 else "--", "label": literal(card.detector.name)}
        curves.append((style, card.original[card.humans], card.original[card.ai_rows(original, rows)]))
    return _roc("ROC curves on the original texts", curves, audit.analysis.targets)


def attacks_roc(audit: Audit, verdict: Verdict) -> str | None:
    human = verdict.card.original[verdict.card.humans]
    curves = [(style, human, scores) for style, scores in _ai_scores(audit.table, verdict)]
    return _roc("ROC curves under the worst attacks", curves, audit.analysis.targets) if curves[1:] else None


def distributions(table: Table, verdict: Verdict) -> str | None:
    card = verdict.card
    human = card.original[card.humans]
    by_method = [(style, scores[np.isfinite(scores)]) for style, scores in _ai_scores(table, verdict)]
    if not len(everything := np.concatenate([human, *(scores for _, scores in by_method)])):
        return None
    axes = new_axes("Scores", _SIZE)
    low, high = np.quantile(everything, [0.002, 0.998] if len(everything) > 1000 else [0, 1])
    margin = max(abs(low), 1) if np.isclose(low, high) else 0
    edges = np.linspace(low - margin, high + margin, 1 + int(np.clip(np.sqrt(len(everything)), 8, 40)))

    def shares(scores: np.ndarray) -> np.ndarray:
        return np.histogram(scores.clip(low, high), edges)[0] / max(1, len(scores))

    if len(human):
        axes.stairs(shares(human), edges, fill=True, color=_HUMAN_COLOUR, alpha=0.5, label="human")
    for style, scores in by_method:
        axes.stairs(shares(scores), edges, linewidth=1.5, **style)
    target = verdict.target
    name = f"{target} threshold" if target in (GIVEN, STRICTEST) else f"threshold for {as_rate(target)}"
    for number, resamples in enumerate(card.thresholds[target].by_domain.values()):
        axes.axvline(resamples[0], color="k", linestyle="--", linewidth=1, label=None if number else name)
    axes.set(xlabel=f"{card.detector.scale}; higher means AI", ylabel="share of texts")
    return _finished(axes)


def evasion_against_meaning(table: Table, verdict: Verdict) -> str | None:
    """A dot for each judged rewrite of a flagged text."""
    card, target, axes = verdict.card, verdict.target, new_axes("Evasion against meaning", _SIZE)
    before, threshold = card.flagged(table.original, target), card.thresholds[target].by_text
    for style, method in _styled(table, verdict, [each for each in table.methods if "entailment" in each.measures]):
        if len(rows := np.flatnonzero(before & np.isfinite(card.scores(method)))[:_MAX_DOTS]):
            below = threshold[rows] - card.scores(method)[rows]
            axes.scatter(method.measures["entailment"][rows], below, s=16, alpha=0.7, **style)
    if not axes.collections:
        return None
    axes.axhline(0, color="k", linestyle="--", linewidth=1)
    axes.axvline(0.5, color="k", linestyle="--", linewidth=1)
    axes.set(xlim=(-0.03, 1.03), xlabel="meaning kept (entailment)", ylabel="distance below the threshold")
    return _finished(axes)


def _roc(title: str, curves: Iterable[tuple[_Style, np.ndarray, np.ndarray]], targets: list[str]) -> str | None:
    if not (drawn := [(style, np.sort(human)[::-1], ai) for style, human, ai in curves if len(human) and len(ai)]):
        return None
    axes = new_axes(title, _SIZE)
    for style, human, ai in drawn:
        # The k-th highest human score flags at most k of them, so the curve is true at each step, ties or not.
        allowed = np.unique(np.geomspace(1, len(human), _CURVE_POINTS).round().astype(int))
        caught = 1 - np.searchsorted(np.sort(ai), np.append(human, -np.inf)[allowed], "right") / len(ai)
        axes.step(allowed / len(human), caught, where="post", **style)
    chance = np.geomspace(1 / max(len(human) for _, human, _ in drawn), 1)
    axes.plot(chance, chance, ":", color=_HUMAN_COLOUR, label="chance")
    for target in targets:
        axes.axvline(float(target), color="0.85", linewidth=1, zorder=0)
    axes.set(xscale="log", ylim=(-0.02, 1.02), xlabel="human texts wrongly flagged", ylabel="AI texts caught")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.3g}%"))
    axes.minorticks_off()
    return _finished(axes)


def _ai_scores(table: Table, verdict: Verdict) -> list[tuple[_Style, np.ndarray]]:
    """The style and the scores of the original AI texts, and of the worst attacks."""
    card, everyone = verdict.card, np.arange(len(table.texts.ids))
    failed = {attack.method.name for attack in verdict.attacks if attack.evasion.value == 0}
    worst = [method for method in _worst_first(verdict)[:_MAX_ATTACKS] if method.name not in failed]
    shown = _styled(table, verdict, [table.original, *worst])
    found = [(style, card.scores(method)[card.ai_rows(method, everyone)]) for style, method in shown]
    return [(style, scores) for style, scores in found if len(scores)]


def _worst_first(verdict: Verdict) -> list[Method]:
    return [attack.method for attack in sorted(verdict.attacks, key=lambda attack: -(attack.evasion.value or 0))]


def _styled(table: Table, verdict: Verdict, methods: list[Method]) -> Iterator[tuple[_Style, Method]]:
    """Each method with its colour and label, which are the same in all of a detector's charts."""
    order = [method.name for method in (table.original, *_worst_first(verdict))]
    for method in methods:
        label = "original AI texts" if method is table.original else literal(method.title or method.name)
        yield {"color": f"C{order.index(method.name)}", "label": label}, method


def _finished(axes: Axes) -> str:
    axes.figure.legend(loc="outside lower center", ncols=2, fontsize=8, frameon=False)
    return as_svg(axes.figure.figure)
