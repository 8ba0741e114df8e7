"""An evaluation's files: results.json, results.csv, samples.jsonl and report.html."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stealthrl.bootstrap import Estimate
from stealthrl.evaluation.analysis import Analysis, Entry
from stealthrl.evaluation.finding import caveats, finding
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import Table
from stealthrl.files import Content, write_together

FORMAT = 1

_FIELDS = {"": "value", "_interval": "interval", "_count": "count", "_reason": "reason"}


def summary_of(analysis: Analysis) -> dict[str, Any]:
    """What results.json holds."""
    return {
        "format": FORMAT,
        "finding": finding(analysis),
        "notes": caveats(analysis),
        **analysis.table.about,
        "detectors": [_describe(card, analysis) for card in analysis.cards],
        "results": list(map(plain, analysis.results)),
        "differences": list(map(plain, analysis.differences)),
        "detector_pairs": list(map(plain, analysis.detector_pairs)),
        "slices": list(map(plain, analysis.slices)),
    }


def write_outputs(folder: Path, table: Table, summary: Mapping[str, Any], page: str) -> None:
    contents: dict[str, Content] = {
        "samples.jsonl": (f"{json.dumps(row)}\n".encode() for row in samples_of(table)),
        "results.csv": _as_csv(summary["results"]).encode("utf-8-sig"),
        "results.json": json.dumps(summary, indent=1, allow_nan=False).encode(),
        "report.html": page.encode(),
    }
    write_together({folder / name: content for name, content in contents.items()})


def _describe(card: Scorecard, analysis: Analysis) -> dict[str, Any]:
    """A detector's entry in results.json, with its thresholds by target and domain."""
    detector, domains, thresholds = card.detector, analysis.table.texts.columns["domain"].values, {}
    for target, threshold in card.thresholds.items():
        values = []
        for code, resamples in threshold.by_domain.items():
            domain = domains[code] if analysis.per_domain and threshold.origin == "calibration" else None
            count = threshold.calibration_counts.get(code)
            values.append({"domain": domain, "value": resamples[0].item(), "calibration_count": count})
        thresholds[target] = {"origin": threshold.origin, "values": values}
    about = {"name": detector.name, "scale": detector.scale, "direction": "higher means AI"}
    return {**about, "relation": detector.relation, "thresholds": thresholds}


def plain(entry: Entry) -> dict[str, Any]:
    """Turns each figure of an entry into a plain number, with its interval, count and reason under keys beside it."""
    flat: dict[str, Any] = {}
    for key, held in entry.items():
        if isinstance(held, Estimate):
            flat |= {key + suffix: getattr(held, field) for suffix, field in _FIELDS.items()}
        elif isinstance(held, dict):
            for suffix, field in _FIELDS.items():
                flat[key + suffix] = {target: getattr(figure, field) for target, figure in held.items()}
        else:
            flat[key] = held
    return flat


def table_row(entry: Mapping[str, Any]) -> dict[str, Any]:
    """An entry of results.json as a row of results.csv: a column for each target, and for each end of an interval."""
    row: dict[str, Any] = {}
    for key, held in entry.items():
        if f"{key}_interval" in entry:
            intervals = entry[f"{key}_interval"]
            by_target = isinstance(held, dict)
            cells = [(f"{key}@{t}", held[t], intervals[t]) for t in held] if by_target else [(key, held, intervals)]
            for name, value, interval in cells:
                low, high = interval or (None, None)
                row |= {name: value, f"{name}_low": low, f"{name}_high": high}
        elif key.rpartition("_")[0] not in entry:
            row[key] = held
    return row


def _as_csv(results: Iterable[Mapping[str, Any]]) -> str:
    rows = [{k: _as_text(v) if isinstance(v, str) else v for k, v in table_row(entry).items()} for entry in results]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """Quotes a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def samples_of(table: Table) -> Iterator[dict[str, Any]]:
    texts = table.texts
    for method in table.methods:
        for row in np.flatnonzero(method.present & texts.in_data).tolist():
            measures = {name: _number(values[row]) for name, values in method.measures.items()}
            verdicts = {name: measures.pop(name, None) for name in ("faithful", "strict")}
            yield {
                "id": texts.ids[row],
                "method": method.name,
                "label": "ai" if texts.is_ai[row] else "human",
                "source": table.original.texts.get(row),
                "text": method.texts.get(row),
                "scores": {name: _number(scores[row]) for name, scores in method.scores.items()},
                **{name: None if verdict is None else bool(verdict) for name, verdict in verdicts.items()},
                **measures,
            }


def _number(value: np.floating) -> float | None:
    return float(value) if math.isfinite(value) else None
