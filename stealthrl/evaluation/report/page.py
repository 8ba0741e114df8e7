"""An evaluation's report.html."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from stealthrl.data.cells import ORIGINAL
from stealthrl.evaluation.analysis import Entry
from stealthrl.evaluation.audit import Audit
from stealthrl.evaluation.report import bars, curves, examples
from stealthrl.evaluation.report.finding import Name, column_name, findings, target_name
from stealthrl.evaluation.report.main_table import CAPTION, main_table
from stealthrl.evaluation.thresholds import as_rate
from stealthrl.evaluation.verdicts import Verdict
from stealthrl.meaning.diffs import INVISIBLE_MARK
from stealthrl.messages import percent
from stealthrl.pages import as_url, render

TEMPLATE = "evaluation/report/page.html.jinja"
FIGURES = {
    "attacks.svg": ("Attacks by detectors", bars.attacks_by_detectors),
    "false-positives.svg": ("False positives by slice", bars.false_positives_by_slice),
    "roc.svg": ("ROC curves", curves.detectors_roc),
}


def figures_of(audit: Audit) -> dict[str, str]:
    """The SVG of each figure that the data allows, by the name of its file."""
    return {file: svg for file, (_, draw) in FIGURES.items() if (svg := draw(audit))}


def render_page(
    audit: Audit, summary: Mapping[str, Any], figures: Mapping[str, str], template: str = TEMPLATE, **shown: Any
) -> str:
    """The report as HTML. `template` may name one that extends the evaluation's, with `shown` as its extra values."""
    table, target = audit.table, audit.shared_target
    return render(
        template,
        audit=audit,
        about=summary,
        findings=findings(audit),
        figures={file: (FIGURES[file][0], as_url(svg)) for file, svg in figures.items()},
        main=main_table(audit),
        caption=CAPTION,
        titles={method.name: method.title or method.name for method in table.methods} | {ORIGINAL: "Original texts"},
        comparisons=[(each, target, list(examples.flipped(table, each, target))) for each in audit.comparisons],
        sections=[_section(audit, verdict) for verdict in audit.leading.values()],
        invisible_mark=INVISIBLE_MARK,
        is_name=lambda word: isinstance(word, Name),
        percent=percent,
        as_rate=as_rate,
        target_name=target_name,
        column_name=column_name,
        **shown,
    )


def _section(audit: Audit, verdict: Verdict) -> dict[str, Any]:
    """What the report shows of one detector."""
    analysis, table, card, target = audit.analysis, audit.table, verdict.card, verdict.target
    name, judged = card.detector.name, {method.name for method in table.methods if not method.effect}
    slices: dict[str, dict[str, dict[str, Entry]]] = defaultdict(lambda: defaultdict(dict))
    for entry in analysis.slices:
        if entry["detector"] == name:
            slices[entry["column"]][entry["value"]][entry["method"]] = entry
    charts = {
        "ROC curves under the worst attacks": curves.attacks_roc(audit, verdict),
        "Score distributions": curves.distributions(table, verdict),
        "Evasion against meaning": curves.evasion_against_meaning(table, verdict),
    }
    return {
        "verdict": verdict,
        "detector": card.detector,
        "thresholds": audit.threshold_tables[name],
        "charts": {title: as_url(svg) for title, svg in charts.items() if svg},
        "slices": slices,
        "differences": [
            entry
            for entry in analysis.differences
            if entry["detector"] == name
            and (entry["against"] == ORIGINAL or {entry["method"], entry["against"]} <= judged)
        ],
        "accused": list(examples.most_accused(table, card, target)),
        "rewrites": {each.name: list(examples.rewrites(table, card, each, target)) for each in table.methods[1:]},
    }
