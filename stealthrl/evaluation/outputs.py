"""An evaluation's files: results.json, results.csv, samples.jsonl and report.html."""

import csv
import io
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stealthrl.evaluation.analysis import Analysis, Entry
from stealthrl.evaluation.calibration import Threshold
from stealthrl.evaluation.caveats import caveats
from stealthrl.evaluation.finding import finding
from stealthrl.evaluation.report import TEMPLATE, render_report
from stealthrl.evaluation.resampling import Figure
from stealthrl.evaluation.table import Table
from stealthrl.files import write_atomically

FORMAT = 1

_PARTS = {"": "value", "_interval": "interval", "_count": "count", "_reason": "reason"}


def write_outputs(
    folder: Path, analysis: Analysis, about: dict[str, Any], template: str = TEMPLATE, **shown: Any
) -> dict[str, Any]:
    """Returns what results.json holds. Another template extends the evaluation's, and is given `shown` too."""
    notes = caveats(analysis)
    results = {
        "format": FORMAT,
        "finding": finding(analysis),
        "notes": notes,
        **about,
        "detectors": [
            {
                "name": card.detector.name,
                "scale": card.detector.scale,
                "direction": "higher means AI",
                "relation": card.detector.relation,
                "thresholds": {target: _describe(each, analysis) for target, each in card.thresholds.items()},
            }
            for card in analysis.cards
        ],
        **{
            key: [plain(entry) for entry in getattr(analysis, key)]
            for key in ("results", "differences", "detector_pairs", "slices")
        },
    }
    write_atomically(folder / "samples.jsonl", (f"{json.dumps(row)}\n".encode() for row in _samples(analysis.table)))
    write_atomically(folder / "results.csv", _as_csv(analysis.results).encode("utf-8-sig"))
    write_atomically(folder / "results.json", json.dumps(results, indent=1, allow_nan=False).encode())
    write_atomically(folder / "report.html", render_report(analysis, notes, about, template, **shown).encode())
    return results


def _describe(threshold: Threshold, analysis: Analysis) -> dict[str, Any]:
    names = analysis.table.texts.columns["domain"].values
    is_per_domain = analysis.per_domain and threshold.origin == "calibration"
    values = [
        {
            "domain": names[domain] if is_per_domain else None,
            "value": resamples[0].item(),
            "calibration_count": threshold.calibration_counts.get(domain),
        }
        for domain, resamples in threshold.by_domain.items()
    ]
    return {"origin": threshold.origin, "values": values}


def plain(entry: Entry) -> dict[str, Any]:
    """A figure becomes a plain number, with its interval, count and reason under keys beside it."""
    flat: dict[str, Any] = {}
    for key, held in entry.items():
        if isinstance(held, Figure):
            flat |= {key + suffix: getattr(held, part) for suffix, part in _PARTS.items()}
        elif isinstance(held, dict):
            for suffix, part in _PARTS.items():
                flat[key + suffix] = {target: getattr(figure, part) for target, figure in held.items()}
        else:
            flat[key] = held
    return flat


def _as_csv(results: list[Entry]) -> str:
    rows = []
    for entry in results:
        row: dict[str, Any] = {}
        for key, held in entry.items():
            for name, cell in (
                {f"{key}@{t}": f for t, f in held.items()} if isinstance(held, dict) else {key: held}
            ).items():
                if isinstance(cell, Figure):
                    low, high = cell.interval or (None, None)
                    row |= {name: cell.value, f"{name}_low": low, f"{name}_high": high}
                else:
                    row[name] = _as_text(cell or "")
        rows.append(row)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run these as formulas."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def _samples(table: Table) -> Iterator[dict[str, Any]]:
    texts = table.texts
    for method in table.methods:
        for row in np.flatnonzero(method.present & texts.in_data).tolist():
            measures = {name: _number(values[row]) for name, values in method.measures.items()}
            verdicts = {name: measures.pop(name, None) for name in ("faithful", "strict")}
            yield {
                "id": texts.ids[row],
                "method": method.name,
                "label": "ai" if texts.is_ai[row] else "human",
                "source": table.untouched.texts.get(row),
                "text": method.texts.get(row),
                "scores": {name: _number(scores[row]) for name, scores in method.scores.items()},
                **{name: None if verdict is None else bool(verdict) for name, verdict in verdicts.items()},
                **measures,
            }


def _number(value: np.floating) -> float | None:
    return float(value) if math.isfinite(value) else None
