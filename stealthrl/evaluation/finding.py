"""The result in plain words: a paragraph for each detector, and what a reader must know before trusting it."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from stealthrl.bootstrap import CAUGHT, Estimate
from stealthrl.data.cells import ORIGINAL
from stealthrl.evaluation.analysis import Analysis, Entry
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import SHORT, UNNAMED, Table
from stealthrl.evaluation.thresholds import GIVEN, MAIN_TARGET, STRICTEST, TARGETS
from stealthrl.messages import counted, percent
from stealthrl.scoring.thresholds import expected_fpr
from stealthrl.text import SHORT_TOKENS, words

_FEW_TEXTS = 30
_FEW_ABOVE = 3  # With fewer calibration texts above it than this, a threshold is mostly chance.


def headline_target(card: Scorecard) -> str:
    return next(target for target in (GIVEN, STRICTEST, MAIN_TARGET) if target in card.thresholds)


def target_name(target: str) -> str:
    names = {GIVEN: "the given threshold", STRICTEST: "the strictest threshold that flags anything"}
    return names.get(target) or f"a threshold set for {float(target):.0%} false positives"


def finding(analysis: Analysis) -> list[str]:
    paragraphs = []
    for card in analysis.cards:
        name, target = card.detector.name, headline_target(card)
        original = analysis.result(ORIGINAL, name)
        rewritten = [analysis.result(method.name, name) for method in analysis.table.methods[1:]]
        sentences = [_original(original, target), *_rewritten(rewritten, target), *_fairness(original, target)]
        if target == STRICTEST:
            sentences.insert(1, str(card.thresholds[MAIN_TARGET].lacking))
        paragraphs.append(" ".join(sentences))
    return paragraphs


def _original(entry: Entry, target: str) -> str:
    tpr, fpr = entry["tpr"][target], entry["achieved_fpr"][target]
    name, clauses = "the detector" if entry["detector"] == UNNAMED else entry["detector"], []
    if tpr.value is not None:
        clauses.append(f"catches {with_range(tpr)} of {counted(tpr.count, 'original AI text')}")
    if fpr.value is not None:
        clauses.append(f"wrongly flags {with_range(fpr)} of {counted(fpr.count, 'human text')}")
    if not clauses:
        auroc = "" if entry["auroc"].value is None else f" Its AUROC, which needs none, is {entry['auroc'].value:.2f}."
        return f"For {name}, no rate at a threshold can be given. {tpr.reason}{auroc}"
    return f"At {target_name(target)}, {name} {', and '.join(clauses)}."


def _rewritten(entries: list[Entry], target: str) -> Iterator[str]:
    judged = [entry for entry in entries if entry["faithful_evasion"][target].value is not None]
    if best := max(judged, key=lambda entry: _proven_strength(entry, target), default=None):
        faithful, strict = best["faithful_evasion"][target], best["strict_evasion"][target]
        if faithful.value:
            by_strict = f", and {with_range(strict)} by the strict measure" if strict.value is not None else ""
            yield (
                f"The strongest method, {best['method']}, rewrote {counted(faithful.count, 'text')} that it catches, "
                f"and gets {with_range(faithful)} past it with the meaning kept{by_strict}."
            )
        else:
            yield (
                "No method got a text that it catches past it with the meaning kept, "
                f"in {counted(faithful.count, 'try', 'tries')}. "
                f"The true share may be up to {percent(faithful.interval[1])}, and a stronger attacker may do better."
            )
        if faithful.count < _FEW_TEXTS:
            yield "That is too few texts to conclude much."
    scored = [entry for entry in entries if entry["tpr"][target].value is not None]
    if lowest := min(scored, key=lambda entry: entry["tpr"][target].interval[::-1], default=None):
        caught = with_range(lowest["tpr"][target])
        yield f"Whatever became of the meaning, it catches {caught} of the rewrites by {lowest['method']}."


def _proven_strength(entry: Entry, target: str) -> tuple[float, ...]:
    """Ranks a method by the lower end of its interval, so that luck on a few texts cannot make it the strongest."""
    faithful, strict = entry["faithful_evasion"][target], entry["strict_evasion"][target]
    return faithful.interval[0] if faithful.value else -1, strict.value or 0, faithful.count


def _fairness(entry: Entry, target: str) -> Iterator[str]:
    esl, native, gap = (entry[key][target] for key in ("fpr_esl", "fpr_native", "fpr_gap"))
    if gap.interval:
        verdict = "could be chance" if gap.interval[0] <= 0 <= gap.interval[1] else "is more than chance"
        yield (
            f"It wrongly flags {percent(esl.value)} of the texts by learners of English and {percent(native.value)} "
            f"of those by native writers, a gap that {verdict}."
        )


def with_range(figure: Estimate) -> str:
    if figure.value is None or figure.interval is None:
        return "not measured"
    return f"{percent(figure.value)} ({percent(figure.interval[0])} to {percent(figure.interval[1])})"


def caveats(analysis: Analysis) -> list[str]:
    """The report's notes. One that holds for only some of the detectors begins with their names."""
    names_by_note = defaultdict(list)
    for card in analysis.cards:
        for note in (*_of_thresholds(analysis, card), *_of_scores(analysis, card)):
            names_by_note[note].append(card.detector.name)
    table, count = analysis.table, len(analysis.cards)
    notes = [note if len(names) == count else f"{', '.join(names)}: {note}" for note, names in names_by_note.items()]
    return [*notes, *table.notes, *_of_texts(table), *_of_names(table)]


def _of_thresholds(analysis: Analysis, card: Scorecard) -> Iterator[str]:
    texts, main = analysis.table.texts, card.thresholds[MAIN_TARGET]
    if main.origin == "shipped" and main.by_domain:
        yield (
            "The data has no human texts to calibrate on, so the detector's shipped thresholds stand in. They were set "
            "on other texts: their false positive rate on yours is unknown, and the intervals take them as fixed."
        )
    elif main.by_domain:
        origin = "half of the data's documents" if texts.in_data.all() else "the calibration file"
        yield (
            f"Thresholds were set{' for each domain' if analysis.per_domain else ''} on "
            f"{counted(sum(main.calibration_counts.values()), 'human text')} from {origin}. "
            "False positive rates at those thresholds are measured on other texts."
        )
    if copies := card.copied.sum():
        copied = counted(copies, "tested human text")
        yield f"Left out of the false positive rates: {copied} whose score the calibration file repeats."
    for target in TARGETS:
        threshold, at = card.thresholds[str(target)], f"at {target:.0%} false positives"
        if not threshold.by_domain:
            yield f"There are no rates {at}. {threshold.lacking}"
            continue
        if (without := texts.in_data & np.isnan(threshold.by_text)).any():
            domains = texts.columns["domain"]
            names = ", ".join(domains.values[code] or "(no domain)" for code in np.unique(domains.codes[without]))
            whose = f", of {names}" if threshold.origin == "calibration" else ""
            yield f"Left out of the rates {at}: {counted(without.sum(), 'text')}{whose}. {threshold.lacking}"
        if 0 < (fewest := min(threshold.calibration_counts.values(), default=0)) * target < _FEW_ABOVE:
            yield (
                f"A threshold {at} rests on only {counted(fewest, 'human text')}, and {_FEW_ABOVE / target:.0f} would "
                f"steady it. Expect about {expected_fpr(fewest, target):.1%} on new texts, and read the achieved rate."
            )


def _of_scores(analysis: Analysis, card: Scorecard) -> Iterator[str]:
    table = analysis.table
    if learnt := int(np.sum(card.detector.trained_on)):
        yield f"Left out: {counted(learnt, 'text')} that the detector was trained on, in whole or in part."
    if unscored := (table.original.present & np.isnan(table.original.scores[card.detector.name])).sum():
        yield f"Left out: {counted(unscored, 'original text')} with no score, being too short or without a row."
    for method in table.methods[1:]:
        if absent := (method.present & np.isnan(method.scores[card.detector.name])).sum():
            yield f"Left out: {counted(absent, 'rewrite')} by {method.name} with a row for another detector only."
        if caught := (card.scores(method) == CAUGHT).sum():
            yield f"Counted as caught: {counted(caught, 'rewrite')} by {method.name} with no score."

    scores = card.original[~np.isnan(card.original)]
    given = card.detector.given_threshold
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
        if strays := (method.present & ~sources).sum():
            rewrites = counted(strays, "rewrite")
            yield f"{method.name} has {rewrites} with no original text of the same id, and so no evasion."
        elif (count := method.present.sum()) < sources.sum():
            yield f"{method.name} has rewrites of {count:,} of {counted(sources.sum(), 'AI text')}. Only those count."
        if "faithful" in method.measures and (unjudged := np.isnan(method.measures["faithful"][method.present]).sum()):
            yield f"Left out of the evasion by {method.name}: {counted(unjudged, 'rewrite')} with no 'faithful'."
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
