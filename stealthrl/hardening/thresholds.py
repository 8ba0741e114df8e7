"""The thresholds that a repair offers, by target false positive rate, and their description in words."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stealthrl.bootstrap import threshold_at
from stealthrl.cache import CachedBackend
from stealthrl.config import TARGETS, Config, DetectorConfig
from stealthrl.data.cells import ORIGINAL, cell_text
from stealthrl.errors import RunError
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.audit import Audit
from stealthrl.evaluation.fairness import documents_needed, human_slices
from stealthrl.evaluation.inputs import Inputs, inputs_of
from stealthrl.evaluation.pipeline import detector_of
from stealthrl.evaluation.report.finding import column_name
from stealthrl.evaluation.table import UNNAMED, Detector, Method, Table
from stealthrl.evaluation.thresholds import as_rate, rounded_up, scale_of, takes_probability
from stealthrl.files import write_atomically
from stealthrl.hardening.comparison import MAIN_TARGET
from stealthrl.hardening.plan import evaluation_config
from stealthrl.hardening.splits import MIN_HUMAN_ROWS
from stealthrl.messages import counted, percent, printable, say
from stealthrl.models.hub import THRESHOLDS_FILE
from stealthrl.records import Pair, Record, Row
from stealthrl.scoring.fingerprints import trained_on
from stealthrl.scoring.specs import detector_spec
from stealthrl.scoring.thresholds import THRESHOLDS_FORMAT, ai_probability, expected_fpr, rows_needed
from stealthrl.text import count_words

Scored = Sequence[tuple[Record, float]]

_LOWER_KINDS = {"overall": "over all human text", "every_group": "in the worst writer group"}
MOST_NAMED = 20  # Of a column's values, in a model card.


def scored(cache: CachedBackend, config: Config, detector: DetectorConfig, rows: Sequence[Record]) -> Scored:
    """The rows with the detector's scores, without those that it was trained on or gives no score."""
    return _scores(cache, evaluation_config(config, [detector]), detector, new_to(detector, rows))


def roughly_scored(cache: CachedBackend, config: Config, detector: DetectorConfig, rows: Sequence[Record]) -> Scored:
    """Scores in training's precision, which is faster. They suit estimates whose own noise is far larger."""
    fast = evaluation_config(config, [detector]).updated({"scoring.dtype": config.model.dtype})
    return _scores(cache, fast, detector, rows)


def new_to(detector: DetectorConfig, rows: Sequence[Record]) -> list[Record]:
    return [row for row, has_learnt in zip(rows, trained_on(detector, rows), strict=True) if not has_learnt]


def _scores(cache: CachedBackend, config: Config, detector: DetectorConfig, rows: Sequence[Record]) -> Scored:
    measures = cache.score_with(config, detector_spec(detector, config), [Pair("", row.text) for row in rows])
    return [(row, measured["score"]) for row, measured in zip(rows, measures, strict=True) if measured]


def thresholds_of(detector: DetectorConfig, humans: Scored, config: Config, by: Sequence[str] = ()) -> Row:
    """What stealthrl_thresholds.json holds. `by` names more columns, whose slices `recommended` must hold too."""
    scores, by_group = [score for _, score in humans], defaultdict(list)
    targets, lengths = _supported_targets(detector, scores), [count_words(row.text) for row, _ in humans]
    for row, score in humans:
        by_group[row.group].append(score)

    def plain(target: float, own: Sequence[float]) -> Row:
        return threshold_entry(detector, threshold_at(own, target), len(own))

    overall, every_group = {str(target): plain(target, scores) for target in targets}, {}
    for target in targets:
        if groups := {name: own for name, own in by_group.items() if name and len(own) >= rows_needed(target)}:
            highest = max((plain(target, own) for own in (scores, *groups.values())), key=lambda one: one["score"])
            every_group[str(target)] = highest | {"groups": sorted(groups)}
    return {
        "format": THRESHOLDS_FORMAT,
        "human_rows": len(scores),
        "words": [min(lengths), max(lengths)],
        "recommended": _recommended(detector, humans, overall | every_group, config, by),
        "overall": overall,
        "every_group": every_group,
    }


def recommended_score(thresholds: Mapping[str, Row]) -> float:
    """The threshold that a repair is used and judged at."""
    return thresholds["recommended"][MAIN_TARGET]["score"]


def at_recommended(detector: DetectorConfig, thresholds: Row, config: Config, inputs: Inputs) -> Detector:
    """The detector for an evaluation that leads with its recommended threshold."""
    tested = detector_of(detector, config, inputs)
    return replace(tested, shipped=None, given_threshold=recommended_score(thresholds), is_recommended=True)


def write_thresholds(folder: Path, thresholds: Row) -> None:
    write_atomically(folder / THRESHOLDS_FILE, json.dumps(thresholds, indent=1).encode())
    for line in recommendations(thresholds):
        say(line)


def recommendations(thresholds: Mapping[str, Row]) -> Iterator[str]:
    """The recommended thresholds, each with the kinds of text that it was checked on."""
    for target, each in reversed(thresholds["recommended"].items()):
        checked = f"With 95% confidence that holds for all the {each['rows']:,} human texts together"
        if not each["is_safe"]:
            needed = documents_needed(float(target))
            checked = f"That may not hold: to be sure takes {needed} human documents, and scores that seldom tie"
        elif each["slices"]:
            checked += f", and alone for {_listed(each['slices'])}"
        too_few = f" Too few to be sure of: {_listed(each['small_slices'])}." if each["small_slices"] else ""
        yield f"For at most {as_rate(target)} false positives, {_rule(each)}. {checked}.{too_few}"


def lower_thresholds(thresholds: Mapping[str, Row]) -> Iterator[str]:
    for kind, whose in _LOWER_KINDS.items():
        for target, each in thresholds[kind].items():
            groups = f" ({', '.join(each['groups'])})" if "groups" in each else ""
            expected = expected_fpr(each["rows"], float(target))
            yield (
                f"For {as_rate(target)} false positives {whose}{groups}, {_rule(each)}. That rests on "
                f"{each['rows']:,} texts, so expect {expected:.1%} on others like them."
            )


def named(values: Sequence[str]) -> str:
    more = f" and {len(values) - MOST_NAMED:,} more" if len(values) > MOST_NAMED else ""
    return ", ".join(printable(value.removeprefix("short: ")) for value in values[:MOST_NAMED]) + more


def columns_in(rows: Sequence[Record], names: Sequence[str]) -> list[str]:
    return [name for name in names if any(cell_text(row.columns.get(name.strip().lower())) for row in rows)]


def _supported_targets(detector: DetectorConfig, scores: Sequence[float]) -> list[float]:
    if len(scores) < MIN_HUMAN_ROWS:
        rows = counted(len(scores), "human row")
        raise RunError(
            f"{detector.name} gave a score to {rows} that it was not trained on. A threshold takes {MIN_HUMAN_ROWS}."
        )
    # A function that says only yes or no can meet a target just by flagging nothing.
    at_the_top = scores.count(max(scores)) / len(scores) if _says_yes_or_no(detector, scores) else 0
    if at_the_top > TARGETS[-1]:
        raise RunError(
            f"No threshold meets {TARGETS[-1]:.0%} false positives and flags anything: {detector.name} gives only two "
            f"scores, and the higher to {percent(at_the_top)} of the human rows."
        )
    return [target for target in TARGETS if len(scores) >= rows_needed(target) and at_the_top <= target]


def _says_yes_or_no(detector: DetectorConfig, scores: Sequence[float]) -> bool:
    return detector.is_function and len(set(scores)) == 2


def _recommended(
    detector: DetectorConfig, humans: Scored, at_least: dict[str, Row], config: Config, by: Sequence[str]
) -> Row:
    """The safe thresholds of an audit of these rows. For want of documents it is their highest score."""
    rows, scores = [row for row, _ in humans], np.array([score for _, score in humans], dtype=float)
    inputs = inputs_of(rows, columns_in(rows, by))
    method = Method(ORIGINAL, np.ones(len(rows), dtype=bool), inputs.original, {UNNAMED: scores})
    table = Table(inputs.texts, [method], [Detector(UNNAMED, scale_of(detector))], [])
    verdicts = Audit(Analysis(table, evaluation_config(config, [detector]))).verdicts[UNNAMED]
    slices, found, least = [(each.column, each.value) for each in human_slices(table.texts)], {}, -np.inf
    for target, lower in reversed(at_least.items()):
        safe = verdicts[target].safe
        value, small = (safe.value, {(s.column, s.value) for s, _ in safe.too_small}) if safe else (None, set())
        # A stricter target holds fewer slices alone, which must not lower its threshold.
        least = max(least, lower["score"], scores.max().item() if value is None else value)
        if _says_yes_or_no(detector, scores.tolist()) and least == scores.max():  # That would flag nothing.
            least, value = scores.min().item(), None
        found[target] = threshold_entry(detector, least, len(rows)) | {
            "is_safe": value is not None,
            "slices": _by_column([each for each in slices if value is not None and each not in small]),
            "small_slices": _by_column([each for each in slices if each in small]),
        }
    return dict(reversed(found.items()))


def threshold_entry(detector: DetectorConfig, score: float, rows: int) -> Row:
    probability = ai_probability(detector, score) if takes_probability(detector) else None
    return {"score": score, "probability": probability, "rows": rows}


def _by_column(slices: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    return {column: [value for own, value in slices if own == column] for column, _ in slices}


def _listed(slices: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(f"{column_name(column)} {named(own)}" for column, own in slices.items())


def _rule(entry: Row) -> str:
    probability = "" if entry["probability"] is None else f", or P(AI) above {rounded_up(entry['probability'])}"
    return f"flag scores above {rounded_up(entry['score'])}{probability}"
