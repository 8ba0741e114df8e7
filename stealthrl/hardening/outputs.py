"""A repair's files: its training set, thresholds, model card and report."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stealthrl.bootstrap import threshold_at, with_range
from stealthrl.cache import CachedBackend
from stealthrl.config import TARGETS, Config, DetectorConfig
from stealthrl.data.cells import cell_text, is_original
from stealthrl.data.writer import record_line
from stealthrl.errors import RunError
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.audit import Audit
from stealthrl.evaluation.report.outputs import write_outputs
from stealthrl.evaluation.report.results import plain, summary_of
from stealthrl.evaluation.thresholds import takes_probability
from stealthrl.files import write_atomically
from stealthrl.hardening.comparison import MAIN_TARGET, Comparison, Design
from stealthrl.hardening.plan import MIN_HUMAN_ROWS, evaluation_config
from stealthrl.meaning.measured import errors_in_one_line
from stealthrl.messages import counted, percent, say
from stealthrl.models.hub import CARD_FILE, THRESHOLDS_FILE, ModelRef
from stealthrl.pages import as_markdown, render
from stealthrl.records import Measures, Pair, Record, Row
from stealthrl.scoring.fingerprints import trained_on
from stealthrl.scoring.specs import detector_spec
from stealthrl.scoring.thresholds import THRESHOLDS_FORMAT, ai_probability, expected_fpr, rows_needed
from stealthrl.text import count_words

_COLUMNS = ("id", "text", "label", "group", "document", "domain", "generator", "method")
_MOST_NAMED = 20
_KINDS = {"overall": "over all human text", "every_group": "in the worst writer group"}


@dataclass(frozen=True)
class Provenance:
    """What the model card says of where the detector came from."""

    base: ModelRef
    data_files: Sequence[str]
    test_files: Sequence[str]
    training: Sequence[Record]
    thresholds: Mapping[str, Any]
    config: Config


def write_rows(path: Path, rows: Sequence[Record], weights: Sequence[float] | None = None) -> None:
    more = [{"weight": weight} for weight in weights] if weights else [{}] * len(rows)
    write_atomically(path, (record_line(row, _COLUMNS, **own) for row, own in zip(rows, more, strict=True)))


def write_report(folder: Path, analysis: Analysis, design: Design) -> Comparison:
    """Writes an evaluation's files, with the comparison of before and after at the top of the report."""
    comparison = Comparison(analysis, design)
    repair = {
        "finding": list(comparison.finding()),
        "warnings": list(comparison.warnings()),
        "detectors": dict(design.detectors),
        "left_out": dict(design.left_out),
        "fresh_attack": comparison.adaptive_attack(),
        "comparison": [plain({"measure": one.title, **one.figures, "change": one.change}) for one in comparison.lines],
    }
    audit = Audit(analysis, lead=MAIN_TARGET)
    summary = summary_of(audit) | {"repair": repair}
    write_outputs(folder, audit, summary, template="hardening/report.html.jinja", comparison=comparison)
    return comparison


def reported(folder: Path) -> set[tuple[str, str]]:
    """The pairs of a detector's role and a method that the folder's report covers: none, if it cannot be read."""
    try:
        stored = json.loads((folder / "results.json").read_bytes())
        return {(role, entry["method"]) for role in stored["repair"]["detectors"] for entry in stored["results"]}
    except (FileNotFoundError, ValueError, KeyError):
        return set()


def write_card(folder: Path, made: Provenance, comparison: Comparison | None = None) -> None:
    """Writes the model card. It is first written with the detector, and again whenever more has been measured."""
    original = [row for row in made.training if is_original(row)]
    card = render(
        "hardening/card.md.jinja",
        made=made,
        base=Path(made.base.name).name if made.base.is_folder else made.base.hub_name,
        labels=Counter(row.label for row in original),
        rewrites=len(made.training) - len(original),
        lengths=sorted(count_words(row.text) for row in made.training),
        kinds={
            "Writer groups": _tally(row.group for row in original),
            "Domains": _tally(cell_text(row.columns.get("domain")) for row in original),
            "Generators": _tally(cell_text(row.columns.get("generator")) for row in original),
        },
        files=lambda names: ", ".join(Path(name).name for name in names),
        thresholds=list(in_words(made.thresholds)),
        thresholds_file=THRESHOLDS_FILE,
        comparison=comparison,
        judge_errors=errors_in_one_line(made.config.evaluation.judge),
        text=lambda value: as_markdown(" ".join(value.split())),
        shown=with_range,
    )
    write_atomically(folder / CARD_FILE, f"{card}\n".encode())


def _tally(values: Iterable[str | None]) -> str:
    counts = Counter(filter(None, values))
    named = [f"{value} ({count:,})" for value, count in counts.most_common(_MOST_NAMED)]
    return ", ".join(named + ([f"{len(counts) - _MOST_NAMED:,} more"] if len(counts) > _MOST_NAMED else []))


def set_thresholds(
    backend: CachedBackend, config: Config, detector: DetectorConfig, rows: Sequence[Record], folder: Path
) -> Row:
    """Scores the human rows, and writes the thresholds that they give into the folder."""
    config = evaluation_config(config, [detector])
    rows = [row for row, has_learnt in zip(rows, trained_on(detector, rows), strict=True) if not has_learnt]
    measures = backend.score_with(config, detector_spec(detector, config), [Pair("", row.text) for row in rows])
    thresholds = thresholds_of(detector, rows, measures)
    write_atomically(folder / THRESHOLDS_FILE, json.dumps(thresholds, indent=1).encode())
    for line in in_words(thresholds):
        say(line)
    return thresholds


def thresholds_of(detector: DetectorConfig, rows: Sequence[Record], measures: Sequence[Measures | None]) -> Row:
    """The thresholds by target FPR. `every_group` is the highest that any group with enough rows needs."""
    by_group, lengths = defaultdict(list), []
    for row, measured in zip(rows, measures, strict=True):
        if measured:
            by_group[row.group].append(measured["score"])
            lengths.append(count_words(row.text))
    scores = [score for own in by_group.values() for score in own]
    if len(scores) < MIN_HUMAN_ROWS:
        scored = counted(len(scores), "human row")
        raise RunError(
            f"{detector.name} gave a score to {scored} that it was not trained on. A threshold takes {MIN_HUMAN_ROWS}."
        )

    def described(target: float, own: Sequence[float]) -> dict[str, Any]:
        score = threshold_at(own, target)
        probability = ai_probability(detector, score) if takes_probability(detector) else None
        return {"score": score, "probability": probability, "rows": len(own)}

    found: dict[str, Any] = {"format": THRESHOLDS_FORMAT, "human_rows": len(scores), "overall": {}, "every_group": {}}
    found["words"] = [min(lengths), max(lengths)]
    # A function that says only yes or no can meet a target just by flagging nothing.
    at_the_top = scores.count(max(scores)) / len(scores) if detector.is_function and len(set(scores)) == 2 else 0
    if at_the_top > TARGETS[-1]:
        raise RunError(
            f"No threshold meets {TARGETS[-1]:.0%} false positives and flags anything: {detector.name} gives only two "
            f"scores, and the higher to {percent(at_the_top)} of the human rows."
        )
    for target in (target for target in TARGETS if len(scores) >= rows_needed(target) and at_the_top <= target):
        found["overall"][str(target)] = described(target, scores)
        groups = {name: own for name, own in by_group.items() if name and len(own) >= rows_needed(target)}
        if groups:
            highest = max((described(target, own) for own in (scores, *groups.values())), key=lambda one: one["score"])
            found["every_group"][str(target)] = highest | {"groups": sorted(groups)}
    return found


def in_words(thresholds: Mapping[str, Any]) -> Iterator[str]:
    for kind, whose in _KINDS.items():
        for target, each in thresholds[kind].items():
            groups = f" ({', '.join(each['groups'])})" if "groups" in each else ""
            probability = "" if each["probability"] is None else f", or P(AI) above {each['probability']:.8g}"
            expected = expected_fpr(each["rows"], float(target))
            yield (
                f"For {float(target):.0%} false positives {whose}{groups}, flag scores above {each['score']:.4f}"
                f"{probability}. That rests on {each['rows']:,} texts, so expect {expected:.1%} on others like them."
            )
