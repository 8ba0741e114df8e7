"""Reads the scores of detectors that run elsewhere into a table."""

import math
import reprlib
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stealthrl.bootstrap import CAUGHT
from stealthrl.config import DataConfig
from stealthrl.data import cells
from stealthrl.data.cells import NEEDS_LABEL, NO_VALUE, ORIGINAL, ReadOnlyRow, cell_key, cell_word, text_of
from stealthrl.data.documents import source_id
from stealthrl.data.reader import Place, Reading, Source, is_same
from stealthrl.errors import UserError, suggest
from stealthrl.evaluation.inputs import SHARED_WITH_TEST
from stealthrl.evaluation.score_rows import REPEATED, ScoreRows, Scores, ScoresById
from stealthrl.evaluation.table import UNNAMED, Detector, Method, Table, TextsBuilder
from stealthrl.records import Measures

MAX_SERIES = 200  # Methods times detectors.


def read_scores(
    sources: Sequence[Source],
    texts: Sequence[Source],
    calibration: Sequence[Source],
    by: Sequence[str],
    detectors: Sequence[str],
    data: DataConfig,
) -> Table:
    """Reads the tested files as one table, and likewise the calibration files.

    With `texts`, those rows are tested, each with the scores of its id. `detectors` chooses some of the files' own.
    """
    reader = _Reader(by, detectors)
    tested, calibrating = (
        [ScoreRows(each, data, by, reader.chosen) for each in dict.fromkeys(own)] for own in (sources, calibration)
    )
    if any(is_same(one.source, other.source) for one in calibrating for other in tested):
        raise UserError("--calibration must not be the file that is tested. Without it, the human rows are split.")
    if texts:
        reader.join(tested, [Reading(each, data, may_lack_text=True) for each in dict.fromkeys(texts)])
    else:
        reader.read(tested, in_data=True)
    reader.check_chosen()
    if calibrating and not reader.read(calibrating, in_data=False):
        why = "".join(f" {note}" for note in reader.notes())
        raise UserError(f"{', '.join(map(str, calibration))} has no original human row to calibrate on.{why}")
    table = reader.table([name for file in tested for name in file.columns])
    table.notes.extend(dict.fromkeys(note for file in tested for note in file.notes()))
    return table


class _Series:
    """A compact column of numbers that grows as they are set. A row that was never set holds NaN."""

    def __init__(self) -> None:
        self._values = array("d")

    def set(self, row: int, value: float) -> None:
        self._values.extend([math.nan] * (row + 1 - len(self._values)))
        self._values[row] = value

    def get(self, row: int) -> float:
        return self._values[row] if row < len(self._values) else math.nan

    def values(self, count: int) -> np.ndarray:
        return np.concatenate([self._values, np.full(count - len(self._values), np.nan)])


class _Reader:
    def __init__(self, by: Sequence[str], detectors: Sequence[str]) -> None:
        typed = [(name.strip(), own.strip().lower()) for name, _, own in (each.rpartition("=") for each in detectors)]
        self.chosen = {own: name for name, own in typed}  # With the name that each is given, if any.
        shown = {(name or own).lower() for name, own in typed}
        if min(len(shown), len(self.chosen)) < len(set(typed)):
            raise UserError("--detector gives two detectors the same name, or one detector two.")
        self._own_names: dict[str, None] = {}
        self._last_number = 0
        self._builder = TextsBuilder(by)
        self._rows: dict[tuple[bool, bool], dict[str, int]] = defaultdict(dict)  # By file and label, then by id.
        self._human_documents: set[str] = set()
        self._human_texts: set[str] = set()
        self._source_is_a_column = self._lacks_ids = self._has_lone_scores = False
        self._methods, self._detectors = {ORIGINAL: None}, dict[str, None]()
        self._scores: dict[tuple[str, str], _Series] = defaultdict(_Series)
        self._verdicts: dict[tuple[str, str], _Series] = defaultdict(_Series)
        self._texts: dict[str, dict[int, str]] = defaultdict(dict)
        self._left_out = Counter[str]()

    def read(self, files: Sequence[ScoreRows], in_data: bool) -> int:
        """Adds the rows of the files, and returns how many were of use. Their numbers run on from file to file."""
        used = self._last_number = 0
        for file in files:
            used += sum(file.parsed(partial(self._add, in_data, self._last_number)))
        return used

    def join(self, files: Sequence[ScoreRows], texts: Sequence[Reading]) -> None:
        """Adds the rows of the texts, each with the scores that the files have for its id."""
        scored = ScoresById(files)

        def add(rows_before: int, row: ReadOnlyRow, place: Place) -> None:
            if found := scored.take(row, place):
                self._add(True, rows_before, found[0], place, found[1])
            else:
                self._left_out["Rows of --data whose id has no score, and which are left out"] += 1

        for reading in texts:
            deque(reading.parsed(partial(add, self._last_number)), maxlen=0)
        if unused := scored.unused():
            self._left_out[f"Scores whose id is not in --data, such as {reprlib.repr(unused[0])}"] = len(unused)

    def check_chosen(self) -> None:
        found = {name.lower() for name in self._own_names}
        if missing := next((name for name in self.chosen if name not in found), None):
            raise UserError(f"The scores have no detector '{missing}'. {suggest(missing, self._own_names)}")

    def _add(self, in_data: bool, rows_before: int, row: ReadOnlyRow, place: Place, found: Scores) -> bool:
        """Adds a row, and returns whether it was of use. A bad row raises before it changes any state."""
        self._last_number = rows_before + place.number
        if (label := cells.label_of(row)) is None:
            raise ValueError(f"{NEEDS_LABEL}. If the labels are in another file, give that as --data")
        is_ai, method, scores = label == "ai", cells.method_of(row), self._by_detector(found, in_data)
        cells.group_of(row)  # Raises for a bad group.
        if self.chosen and not scores:
            return False
        if reason := self._why_not(in_data, is_ai, method, scores, row):
            self._left_out[reason] += 1
            return False
        scores = {name: score for name, score in scores.items() if in_data or name in self._detectors}
        texts = {key: text_of(row, key) for key in ("text", "source") if isinstance(row.get(key), str)}
        verdicts = _verdicts(row) if method != ORIGINAL else {}
        if (known := self._rows[in_data, is_ai].get(cell_key(source_id(row)) or "")) is not None:
            self._check_repeat(known, method, scores, verdicts, row)

        self._methods[method] = None
        self._detectors.update(dict.fromkeys(scores))
        if len(self._methods) * len(self._detectors) > MAX_SERIES:
            raise UserError(f"{place.origin}: methods times detectors is over the limit of {MAX_SERIES}.")
        index = self._text(row, texts, self._last_number, in_data, is_ai, method)
        if in_data and not is_ai:
            self._human_documents.update(filter(None, [cell_key(row.get("document"))]))
            self._human_texts.update(filter(None, [self._texts[ORIGINAL].get(index)]))
        for detector, score in scores.items():
            self._scores[method, detector].set(index, score)
        for name, verdict in verdicts.items():
            self._verdicts[method, name].set(index, verdict)
        self._has_lone_scores |= len(scores) == 1 and not source_id(row)
        return True

    def notes(self) -> list[str]:
        notes = [f"{reason}: {count:,}." for reason, count in self._left_out.items()]
        if self._has_lone_scores and len(self._detectors) > 1:
            notes.append("A row without an 'id' is a text of its own, which the other detectors have not scored.")
        return notes

    def table(self, columns: Sequence[str]) -> Table:
        """`columns` has the order of a wide table's detectors, which an empty cell must not change."""
        if not self._detectors:
            raise UserError(f"No row is of use. {' '.join(self.notes())}")
        texts = replace(self._builder.build(), has_ids=not self._lacks_ids)
        count, methods = len(texts.ids), []
        self._check_labels(count)
        if not self.chosen and self._detectors.keys() == set(columns):
            self._detectors = dict.fromkeys(columns)
        for name in self._methods:
            scores = {detector: self._scores[name, detector].values(count) for detector in self._detectors}
            present = np.logical_or.reduce([~np.isnan(own) for own in scores.values()])
            if name == ORIGINAL:  # Without a score a rewrite counts as caught, but an original text is left out.
                scores = {detector: np.where(own == CAUGHT, np.nan, own) for detector, own in scores.items()}
            verdicts = {kind: each.values(count) for (method, kind), each in self._verdicts.items() if method == name}
            if len(verdicts) == 2:
                verdicts["strict"][verdicts["faithful"] == 0] = 0
            methods.append(Method(name, present, self._texts[name], scores, verdicts))
        return Table(texts, methods, [Detector(name, "as given") for name in self._detectors], self.notes())

    def _check_labels(self, count: int) -> None:
        """A human and an AI text may share an id, but not with each of them scored by other detectors."""
        humans, ai = self._rows[True, False], self._rows[True, True]
        if len(self._detectors) > 1 and (shared := [identifier for identifier in humans if identifier in ai]):
            scored = np.array([~np.isnan(self._scores[ORIGINAL, name].values(count)) for name in self._detectors])
            as_human, as_ai = (scored[:, [rows[each] for each in shared]] for rows in (humans, ai))
            if (clashes := as_human.any(0) & as_ai.any(0) & ~(as_human & as_ai).any(0)).any():
                named = reprlib.repr(shared[clashes.argmax()])
                raise UserError(
                    f"The id {named} is human for one detector and AI for another. 'label' must be the true one."
                )

    def _check_repeat(self, index: int, method: str, scores: Measures, verdicts: Measures, row: ReadOnlyRow) -> None:
        if any(not math.isnan(self._scores[method, detector].get(index)) for detector in scores):
            named = reprlib.repr(source_id(row))
            raise ValueError(f"the id {named} {REPEATED}")
        for name, verdict in verdicts.items():
            if (earlier := self._verdicts.get((method, name))) and earlier.get(index) == 1 - verdict:
                raise ValueError(f"'{name}' differs from an earlier row of the same id and method")

    def _by_detector(self, scores: Scores, in_data: bool) -> dict[str, float]:
        """The scores of the chosen detectors, by the names that they are shown under."""
        if None in scores and not in_data:
            if len(self._detectors) > 1:
                raise ValueError("it needs a 'detector', as the tested rows have several")
            return {next(iter(self._detectors), UNNAMED): scores[None]}
        named = {name or UNNAMED: score for name, score in scores.items()}
        if not self.chosen:
            return named
        self._own_names.update(dict.fromkeys(named))
        return {self.chosen[n.lower()] or n: score for n, score in named.items() if n.lower() in self.chosen}

    def _why_not(self, in_data: bool, is_ai: bool, method: str, scores: Measures, row: ReadOnlyRow) -> str | None:
        if not is_ai and method != ORIGINAL:
            return "Rows that are rewrites of human text, and are left out"
        if in_data:
            return None
        if is_ai:
            return "Calibration rows that are AI texts, which set no threshold"
        if self._detectors.keys().isdisjoint(scores):
            return "Calibration rows of a detector that the tested rows do not name"
        document, text = cell_key(row.get("document")), text_of(row) if isinstance(row.get("text"), str) else None
        return SHARED_WITH_TEST if document in self._human_documents or text in self._human_texts else None

    def _text(self, row: ReadOnlyRow, texts: dict[str, str], line: int, in_data: bool, is_ai: bool, method: str) -> int:
        """Returns the index of the row's text, and adds it if it is new. Rows of one id and label are one text."""
        identifier, known = cell_key(source_id(row)), self._rows[in_data, is_ai]
        is_new = identifier not in known
        index = self._builder.add(source_id(row) or str(line), is_ai, in_data) if is_new else known[str(identifier)]
        if identifier:
            known[identifier] = index
        self._lacks_ids |= not identifier
        if texts.get("text") or ("text" in texts and texts.get("source")):  # In a table, an absent text is empty.
            self._texts[method][index] = texts["text"]
        if texts.get("source"):
            self._source_is_a_column |= method == ORIGINAL  # Such as the name of a corpus.
            if not self._source_is_a_column:
                self._texts[ORIGINAL].setdefault(index, texts["source"])
        if is_new or method == ORIGINAL:
            own = (identifier or f"line {line}") if in_data else f"calibration {identifier or line}"
            self._builder.describe(index, cell_key(row.get("document")) or own, self._texts[ORIGINAL].get(index), row)
        return index


def _verdicts(row: ReadOnlyRow) -> dict[str, float]:
    verdicts = {}
    for key in ("faithful", "strict"):
        if (word := cell_word(row.get(key))) is not None and word not in NO_VALUE:
            if (verdict := cells.flag(word)) is None:
                raise ValueError(f"'{key}' must be true, false or null, not {reprlib.repr(row[key])}")
            verdicts[key] = float(verdict)
    return verdicts
