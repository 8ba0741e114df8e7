"""What a reader must know before trusting an evaluation's figures."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from stealthrl.bootstrap import CAUGHT
from stealthrl.data.cells import ORIGINAL
from stealthrl.evaluation.analysis import Analysis
from stealthrl.evaluation.audit import STEADY_ABOVE
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import SHORT, Table
from stealthrl.evaluation.thresholds import as_rate
from stealthrl.meaning.measured import errors_in_one_line
from stealthrl.messages import counted, percent
from stealthrl.scoring.thresholds import expected_fpr
from stealthrl.text import SHORT_TOKENS, words


def caveats(analysis: Analysis) -> list[str]:
    """The report's notes. One that holds for only some of the detectors begins with their names."""
    names_by_note = defaultdict(list)
    for card in analysis.cards:
        for note in (*_of_thresholds(analysis, card), *_of_scores(analysis, card)):
            names_by_note[note].append(card.detector.name)
    table, count = analysis.table, len(analysis.cards)
    notes = [note if len(names) == count else f"{', '.join(names)}: {note}" for note, names in names_by_note.items()]
    of_judge = [errors_in_one_line(judge)] if (judge := table.about["judge"]) else []
    return [*notes, *table.notes, *of_judge, *_of_texts(table), *_of_names(table)]


def _of_thresholds(analysis: Analysis, card: Scorecard) -> Iterator[str]:
    texts, main = analysis.table.texts, card.thresholds[analysis.targets[-1]]
    if main.origin == "shipped" and main.by_domain:
        yield (
            "The data has no human texts to calibrate on, so the detector's shipped thresholds stand in. They were set "
            "on other texts: their false positive rate on yours is unknown, and the intervals take them as fixed."
        )
    elif main.by_domain:
        origin = "half of the data's documents" if texts.in_data.all() else "the calibration file"
        yield (
            f"The targets' thresholds were set{' for each domain' if analysis.per_domain else ''} on "
            f"{counted(sum(main.calibration_counts.values()), 'human text')} from {origin}. "
            "False positive rates at those thresholds are measured on other texts."
        )
    if card.detector.given_threshold is not None and not card.detector.is_recommended and card.humans.any():
        yield "The given threshold is tested on all human texts. If it was chosen on them, its rate is optimistic."
    if copies := card.copied.sum():
        copied = counted(copies, "tested human text")
        yield f"Left out of the false positive rates: {copied} whose score the calibration file repeats."
    for key in analysis.targets:
        threshold, target, at = card.thresholds[key], float(key), f"at {as_rate(key)} false positives"
        if not threshold.by_domain:
            yield f"There are no rates {at}. {threshold.lacking}"
            continue
        if (without := texts.in_data & np.isnan(threshold.by_text)).any():
            domains = texts.columns["domain"]
            names = ", ".join(domains.values[code] or "(no domain)" for code in np.unique(domains.codes[without]))
            whose = f", of {names}" if threshold.origin == "calibration" else ""
            yield f"Left out of the rates {at}: {counted(without.sum(), 'text')}{whose}. {threshold.lacking}"
        if 0 < (fewest := min(threshold.calibration_counts.values(), default=0)) * target < STEADY_ABOVE:
            yield (
                f"A threshold {at} rests on only {counted(fewest, 'human text')}, and {STEADY_ABOVE / target:,.0f} "
                f"would steady it. Expect about {percent(expected_fpr(fewest, target))} on new texts."
            )


def _of_scores(analysis: Analysis, card: Scorecard) -> Iterator[str]:
    table = analysis.table
    if learnt := int(np.sum(card.detector.trained_on)):
        yield f"Left out: {counted(learnt, 'text')} that the detector was trained on, in whole or in part."
    if unscored := (table.original.present & np.isnan(table.original.scores[card.detector.name])).sum():
        yield f"Left out: {counted(unscored, 'original text')} with no score, being too short or without a row."
    for method in table.methods[1:]:
        if absent := (method.present & table.texts.is_ai & np.isnan(method.scores[card.detector.name])).sum():
            yield f"Left out: {counted(absent, 'rewrite')} by {method.name} with a row for another detector only."
        if caught := (card.scores(method) == CAUGHT).sum():
            yield f"Counted as caught: {counted(caught, 'rewrite')} by {method.name} with no score."

    scores = card.original[~np.isnan(card.original)]
    given = None if card.detector.is_recommended else card.detector.given_threshold
    if len(scores) > 1 and scores.min() == scores.max():
        yield "Every original text has the same score, so no threshold tells human from AI."
    elif len(scores) and given is not None and not scores.min() <= given < scores.max():
        yield "The given threshold lies outside all the original scores. Check its scale and its sign."
    auroc = analysis.result(ORIGINAL, card.detector.name)["auroc"]
    if auroc.interval and auroc.interval[1] < 0.5:
        yield "Original AI texts score lower than human ones. If lower is meant to be AI, negate the scores."


def _of_texts(table: Table) -> Iterator[str]:
    texts, sources = table.texts, table.texts.is_ai & table.original.present
    for method in table.methods[1:]:
        rewritten = method.present & texts.is_ai
        if strays := (rewritten & ~sources).sum():
            rewrites = counted(strays, "rewrite")
            yield f"{method.name} has {rewrites} with no original text of the same id, and so no evasion."
        elif not method.title and (count := rewritten.sum()) < sources.sum():
            yield f"{method.name} has rewrites of {count:,} of {counted(sources.sum(), 'AI text')}. Only those count."
        if "faithful" in method.measures and (unjudged := np.isnan(method.measures["faithful"][rewritten]).sum()):
            rewrites = counted(unjudged, "rewrite")
            yield f"Left out of the faithful evasion by {method.name}: {rewrites} with no 'faithful'."
    if idle := table.idle_edits():
        yield f"These edits found nothing to change in any AI text, and so show nothing: {', '.join(idle)}."
    if table.methods[1:] and all(method.effect for method in table.methods[1:]) and not table.pending:
        yield "No paraphraser was tried. One may get more past a detector than these edits do."
    if short := (texts.columns["length"].rows_of(SHORT) & texts.in_data).sum():
        tested, are = counted(texts.in_data.sum(), "text"), counted(short, "is", "are")
        yield f"Of {tested}, {are} short, under {SHORT_TOKENS} tokens, where detectors are least reliable."


def _of_names(table: Table) -> Iterator[str]:
    """Warns of two names that differ only in case or punctuation."""
    names: dict[str, Sequence[str | None]] = {
        "detector": [detector.name for detector in table.detectors],
        "method": [method.name for method in table.methods],
        **{kind: table.texts.columns[kind].values for kind in ("domain", "generator", "group")},
    }
    for kind, values in names.items():
        spellings = defaultdict(list)
        for value in filter(None, values):
            spellings[tuple(words(unicodedata.normalize("NFKC", value)))].append(value)
        if alike := next((found for found in spellings.values() if len(found) > 1), None):
            yield f"'{alike[0]}' and '{alike[1]}' are each taken for a {kind} of its own. If they are one, spell it so."
