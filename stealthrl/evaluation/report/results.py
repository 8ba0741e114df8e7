"""The content of results.json and samples.jsonl."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from stealthrl.bootstrap import Estimate
from stealthrl.evaluation.analysis import Entry
from stealthrl.evaluation.audit import Audit
from stealthrl.evaluation.comparisons import Comparison
from stealthrl.evaluation.report.caveats import caveats
from stealthrl.evaluation.report.finding import findings
from stealthrl.evaluation.requirements import Check
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import Table
from stealthrl.evaluation.thresholds import as_typed
from stealthrl.evaluation.verdicts import Attack, Verdict

FORMAT = 1

_FIELDS = {"": "value", "_interval": "interval", "_count": "count", "_reason": "reason"}


def summary_of(audit: Audit) -> dict[str, Any]:
    """What results.json holds."""
    analysis = audit.analysis
    return {
        "format": FORMAT,
        "pending": list(audit.table.pending),
        "finding": [finding.as_text() for finding in findings(audit)],
        "notes": caveats(analysis),
        "verdicts": [_verdict(audit, each) for by_target in audit.verdicts.values() for each in by_target.values()],
        "comparisons": list(map(_comparison, audit.comparisons)),
        **audit.table.about,
        "attackers": [
            {"method": each.name, **asdict(each.attacker), "is_weak": each.attacker.is_weak}
            for each in audit.table.methods
            if each.attacker
        ],
        "detectors": [_describe(card, audit) for card in analysis.cards],
        "results": list(map(plain, analysis.results)),
        "differences": list(map(plain, analysis.differences)),
        "detector_pairs": list(map(plain, analysis.detector_pairs)),
        "slices": list(map(plain, analysis.slices)),
    }


def _verdict(audit: Audit, verdict: Verdict) -> dict[str, Any]:
    card, safe, name = verdict.card, verdict.safe, verdict.card.detector.name
    worst_slice = None
    for rate in verdict.slices[:1]:
        about = {"others_fpr": rate.others_fpr, "beyond_chance": rate.beyond_chance}
        worst_slice = (
            plain({"column": rate.slice.column, "value": rate.slice.value, "fpr": verdict.slice_fpr(rate)}) | about
        )
    edits = [
        plain({"method": edit.method.name, "fpr": edit.fpr, "rise": edit.rise, "beyond_chance": edit.beyond_chance})
        for edit in verdict.innocent_edits
    ]
    return {
        "detector": name,
        "target": verdict.target,
        "target_fpr": float(verdict.target) if safe else None,
        "threshold": _typed(card, card.thresholds[verdict.target].value),
        **plain({"tpr": verdict.tpr, "fpr": verdict.fpr}),
        "worst_slice": worst_slice,
        "worst_attack": _attack(verdict.worst_attack()),
        "worst_faithful_attack": _attack(verdict.worst_attack(by="faithful_evasion")),
        "innocent_edits": edits,
        "safe_threshold": _typed(card, safe.value if safe else None),
        **plain({"safe_tpr": verdict.safe_tpr, "safe_fpr": verdict.safe_fpr}),
        "documents_needed": safe.documents_needed if safe else None,
        "small_slices": [
            {"column": each.column, "value": each.value, "documents": documents}
            for each, documents in (safe.too_small if safe else ())
        ],
        "passed": audit.passed(name),
        "requirements": list(map(_check, audit.checks[name])) if verdict is audit.gated[name] else [],
    }


def _typed(card: Scorecard, threshold: float | None) -> float | None:
    return None if threshold is None else as_typed(card.detector, threshold)


def _attack(attack: Attack | None) -> dict[str, Any] | None:
    if attack is None:
        return None
    return plain({"method": attack.method.name, "evasion": attack.evasion, "faithful_evasion": attack.faithful_evasion})


def _check(check: Check) -> dict[str, Any]:
    return plain({"requirement": str(check.requirement), "passed": check.passed, "value": check.figure, "of": check.of})


def _comparison(comparison: Comparison) -> dict[str, Any]:
    figures = {"auroc_difference": comparison.auroc, "tpr_difference": comparison.tpr, "fpr_difference": comparison.fpr}
    return {
        "detectors": [card.detector.name for card in (comparison.first, comparison.second)],
        **plain(figures),
        "flipped": {target: len(rows) for target, rows in comparison.flips.items()},
    }


def _describe(card: Scorecard, audit: Audit) -> dict[str, Any]:
    """A detector's entry in results.json, with its thresholds by target and domain."""
    analysis = audit.analysis
    detector, domains, thresholds = card.detector, analysis.table.texts.columns["domain"].values, {}
    for target, threshold in card.thresholds.items():
        values = []
        for code, resamples in threshold.by_domain.items():
            domain = domains[code] if analysis.per_domain and threshold.origin == "calibration" else None
            count = threshold.calibration_counts.get(code)
            values.append({"domain": domain, "value": resamples[0].item(), "calibration_count": count})
        thresholds[target] = {"origin": threshold.origin, "values": values}
    about = {"name": detector.name, "scale": detector.scale, "direction": "higher means AI"}
    ladder = [
        plain({"target": target, "threshold": _typed(card, value), "tpr": tpr, "fpr": fpr})
        for target, value, tpr, fpr in audit.threshold_tables[detector.name]
    ]
    return {**about, "relation": detector.relation, "thresholds": thresholds, "threshold_table": ladder}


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
                **({"reasons": method.reasons[row]} if row in method.reasons else {}),
                **measures,
            }


def _number(value: np.floating) -> float | None:
    return float(value) if math.isfinite(value) else None
