"""An evaluation's report.html: its charts, the human texts most wrongly accused, and rewrites beside their sources."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from stealthrl.evaluation.analysis import Analysis, Entry
from stealthrl.evaluation.finding import headline_target, target_name
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import SHORT, Method, Table
from stealthrl.evaluation.thresholds import GIVEN, STRICTEST, TARGETS
from stealthrl.messages import counted, percent
from stealthrl.pages import as_image, literal, new_axes, render

MAX_SHOWN_CHARACTERS = 3000

_ACCUSED_SHOWN = 5
_SHOWN_PER_OUTCOME = 2

Marked = list[tuple[str, bool]]  # Runs of text, and whether each is a change.
TEMPLATE = "evaluation/report.html.jinja"
_SIZE = (4.4, 3.3)
_CURVE_POINTS = 200
_MAX_DOTS = 400
_HUMAN_COLOUR = "0.6"


def _most_accused(table: Table, card: Scorecard, target: str) -> Iterator[dict[str, Any]]:
    """The human texts whose scores lie furthest above their threshold, or nearest below it."""
    rows, threshold = np.flatnonzero(card.humans), card.thresholds[target].by_text
    margins = card.original[rows] - np.nan_to_num(threshold[rows], nan=np.inf if np.isfinite(threshold).any() else 0)
    for row in rows[np.argsort(-margins, kind="stable")[:_ACCUSED_SHOWN]].tolist():
        text, score = _shown(table.original.texts.get(row, "")), card.original[row]
        yield _id_and_tags(table, row) | {"text": text, "score": score, "is_flagged": score > threshold[row]}


def _examples(table: Table, card: Scorecard, method: Method, target: str) -> Iterator[dict[str, Any]]:
    """A method's first few rewrites of each outcome, so that none is cherry-picked."""
    unknown = np.full(len(method.present), np.nan)
    faithful, strict, entailment = (method.measures.get(name, unknown) for name in ("faithful", "strict", "entailment"))
    before, after = card.flagged(table.original, target), card.flagged(method, target)
    outcomes = {
        "Evades, and passes the strict measure": before & ~after & (strict == 1),
        "Evades, and is faithful": before & ~after & (faithful == 1) & (strict != 1),
        "Evades, but changes the meaning or disguises letters": before & ~after & (faithful == 0),
        "Evades; its meaning was not judged": before & ~after & np.isnan(faithful),
        "Still caught": before & after,
        "Not flagged even before rewriting": ~before,
    }
    for outcome, has_it in outcomes.items():
        rows = np.flatnonzero(has_it & ~np.isnan(card.scores(method)))
        for row in rows[: _SHOWN_PER_OUTCOME if before[rows].any() else 1].tolist():
            if row in method.texts and row in table.original.texts:
                source, text = _mark_changes(_shown(table.original.texts[row]), _shown(method.texts[row]))
                shown = {"outcome": outcome, "outcome_count": len(rows), "source": source, "text": text}
                figures = {"scores": (card.original[row], card.scores(method)[row]), "entailment": entailment[row]}
                yield _id_and_tags(table, row) | shown | figures


def _mark_changes(source: str, text: str) -> tuple[Marked, Marked]:
    old, new = (re.findall(r"\s*(?:\w+|\S)", side) for side in (source, text))
    matcher = difflib.SequenceMatcher(None, [w.strip() for w in old], [w.strip() for w in new], autojunk=False)
    edits = matcher.get_opcodes()
    return (
        [("".join(old[start:end]), kind != "equal") for kind, start, end, _, _ in edits if end > start],
        [("".join(new[start:end]), kind != "equal") for kind, _, _, start, end in edits if end > start],
    )


def _shown(text: str) -> str:
    more = len(text) - MAX_SHOWN_CHARACTERS
    return f"{text[:MAX_SHOWN_CHARACTERS]} [{counted(more, 'more character')} in samples.jsonl]" if more > 0 else text


def _id_and_tags(table: Table, row: int) -> dict[str, Any]:
    values = {name: column.values[column.codes[row]] for name, column in table.texts.columns.items()}
    tags = [value for name, value in values.items() if value and (name != "length" or value == SHORT)]
    return {"id": table.texts.ids[row], "tags": tags}


def render_report(analysis: Analysis, summary: Mapping[str, Any], template: str = TEMPLATE, **shown: Any) -> str:
    """The report as HTML. `template` may name one that extends the evaluation's, with `shown` as its extra values."""
    targets = dict.fromkeys(target for card in analysis.cards for target in reversed(card.thresholds))
    return render(
        template,
        analysis=analysis,
        methods=[method.name for method in analysis.table.methods],
        targets={target: target_name(target) for target in targets},
        about=summary,
        sections=[_section(analysis, card) for card in analysis.cards],
        percent=percent,
        **shown,
    )


def _section(analysis: Analysis, card: Scorecard) -> dict[str, Any]:
    """What the report shows of one detector."""
    table, name, target = analysis.table, card.detector.name, headline_target(card)
    slices: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in analysis.slices:
        if entry["detector"] == name:
            slices[entry["column"]][entry["value"]].append(entry)
    charts = _roc_chart(table, card), _distribution_chart(table, card), _meaning_chart(table, card, target)
    return {
        "detector": card.detector,
        "target": target,
        "charts": dict(zip(("ROC curves", "Score distributions", "Evasion against meaning"), charts, strict=True)),
        "slices": slices,
        "differences": [entry for entry in analysis.differences if entry["detector"] == name],
        "accused": list(_most_accused(table, card, target)),
        "rewrites": {method.name: list(_examples(table, card, method, target)) for method in table.methods[1:]},
    }


def _roc_chart(table: Table, card: Scorecard) -> str | None:
    human, by_method = np.sort(card.original[card.humans])[::-1], _ai_scores(table, card)
    if not len(human) or not by_method:
        return None
    axes = new_axes("ROC curves", _SIZE)
    # The k-th highest human score flags at most k of them, so the curve is true at each step, ties or not.
    allowed = np.unique(np.geomspace(1, len(human), _CURVE_POINTS).round().astype(int))
    cuts = np.append(human, -np.inf)[allowed]
    for style, scores in by_method:
        caught = 1 - np.searchsorted(np.sort(scores), cuts, "right") / len(scores)
        axes.step(allowed / len(human), caught, where="post", **style)
    axes.plot(allowed / len(human), allowed / len(human), ":", color=_HUMAN_COLOUR, label="chance")
    for target in TARGETS:
        axes.axvline(target, color="0.85", linewidth=1, zorder=0)
    axes.set(xscale="log", ylim=(-0.02, 1.02), xlabel="false positive rate", ylabel="true positive rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.3g}%"))
    axes.minorticks_off()
    return _finished(axes)


def _distribution_chart(table: Table, card: Scorecard) -> str | None:
    human = card.original[card.humans]
    by_method = [(style, scores[np.isfinite(scores)]) for style, scores in _ai_scores(table, card)]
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
    for (target, threshold), line in zip(card.thresholds.items(), (":", "--", "-"), strict=False):
        name = f"{target} threshold" if target in (GIVEN, STRICTEST) else f"threshold for {float(target):.0%}"
        for number, resamples in enumerate(threshold.by_domain.values()):
            axes.axvline(resamples[0], color="k", linestyle=line, linewidth=1, label=None if number else name)
    axes.set(xlabel=f"{card.detector.scale}; higher means AI", ylabel="share of texts")
    return _finished(axes)


def _meaning_chart(table: Table, card: Scorecard, target: str) -> str | None:
    """A dot for each rewrite of a flagged text. Where only verdicts are known, a dot for each method."""
    axes = new_axes("Evasion against meaning", _SIZE)
    before, threshold = card.flagged(table.original, target), card.thresholds[target].by_text
    has_entailment = any("entailment" in method.measures for method in table.methods)
    for style, method in _styled(table):
        rows = np.flatnonzero(before & ~np.isnan(card.scores(method)))
        if "faithful" not in method.measures or not len(rows):
            continue
        if has_entailment:
            rows = rows[np.isfinite(card.scores(method)[rows])][:_MAX_DOTS]
            x, y = method.measures["entailment"][rows], threshold[rows] - card.scores(method)[rows]
        else:
            x, y = (method.measures["faithful"][rows] == 1).mean(), 1 - card.flagged(method, target)[rows].mean()
        axes.scatter(x, y, s=16 if has_entailment else 50, alpha=0.7, **style)
    if not axes.collections:
        return None
    if has_entailment:
        axes.axhline(0, color="k", linestyle="--", linewidth=1)
        axes.axvline(0.5, color="k", linestyle="--", linewidth=1)
        axes.set(xlabel="entailment, the lower of both directions", ylabel="distance below the threshold")
    else:
        axes.set(ylim=(-0.03, 1.03), xlabel="share that is faithful", ylabel="share that is no longer flagged")
    axes.set_xlim(-0.03, 1.03)
    return _finished(axes)


def _ai_scores(table: Table, card: Scorecard) -> list[tuple[dict[str, Any], np.ndarray]]:
    """The style and the scores of each method that has scored AI texts."""
    everyone = np.arange(len(card.original))
    found = [(style, card.scores(method)[card.ai_rows(method, everyone)]) for style, method in _styled(table)]
    return [(style, scores) for style, scores in found if len(scores)]


def _styled(table: Table) -> Iterator[tuple[dict[str, Any], Method]]:
    """Each method with its colour and label, which are the same in every chart."""
    for index, method in enumerate(table.methods):
        yield {"color": f"C{index}", "label": literal(method.name) if index else "original AI"}, method


def _finished(axes: Axes) -> str:
    axes.figure.legend(loc="outside lower center", ncols=3, fontsize=7, frameon=False)
    return as_image(axes)
