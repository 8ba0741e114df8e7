"""Finds the scores in a file's rows: in `score`, under `scores`, or in a column for each detector."""

import re
import reprlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from stealthrl.bootstrap import CAUGHT
from stealthrl.config import DataConfig
from stealthrl.data import cells
from stealthrl.data.cells import NO_VALUE, ORIGINAL, ReadOnlyRow, cell_key, cell_text
from stealthrl.data.names import GROUP_FLAGS, LABEL_FLAGS, ROLES, TEXT, compact
from stealthrl.data.reader import Parsed, Place, Reading, Source
from stealthrl.errors import UserError
from stealthrl.evaluation.thresholds import parse_share
from stealthrl.paths import locate
from stealthrl.records import MAX_SCORE

Scores = dict[str | None, float]  # By detector, if it has a name.

REPEATED = "has a score already, by the same detector and method. To compare two files, give each as --scores NAME=FILE"

_WITH_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+\.\d+")
_NO_DETECTORS = {*ROLES, *TEXT, *LABEL_FLAGS, *GROUP_FLAGS, "faithful", "strict", "entailment", "length", "rewriteof"}
_ROW_NUMBERS = re.compile(r"index|level0|indexlevel0|(unnamed|column)\d+|")  # As pandas, R and our reader call them.


def name_and_source(typed: Source) -> tuple[str | None, Source]:
    """Parses `--scores NAME=FILE`. The name is optional, and a file's own name may hold an equals sign."""
    if not isinstance(typed, str):
        return None, typed
    name, _, file = typed.partition("=")
    is_named = name.strip() and file and "/" not in name and not locate(typed).exists()
    return (name.strip(), file) if is_named else (None, typed)


class ScoreRows:
    """One pass over a file of scores. The columns in `by` are no detectors, and those in `chosen` the only ones."""

    def __init__(self, source: Source, data: DataConfig, by: Sequence[str], chosen: Iterable[str]) -> None:
        self._name, self.source = name_and_source(source)
        self._reading = Reading(self.source, data, needs_text=False, may_lack_text=True)
        self._others, self._chosen = _NO_DETECTORS | set(map(compact, by)), {name.lower() for name in chosen}
        self._own_names: set[str | None] = set()
        self._keys: list[str] = []  # The first row's that have no role.
        self._is_detector = dict.fromkeys(self._chosen, True)  # For any other column, its first value decides.
        self._is_wide = False
        self._has_role: dict[str, bool] = {}
        self._numbers, self._words = Counter[str](), Counter[str]()
        self._first_words: dict[str, str] = {}

    def parsed(self, parse: Callable[[ReadOnlyRow, Place, Scores], Parsed]) -> Iterator[Parsed]:
        yield from self._reading.parsed(lambda row, place: parse(row, place, self._scores(row, place)))
        if key := next((key for key, count in self._numbers.items() if count > self._words[key]), None):
            raise UserError(f"{self._first_words[key]}. If it holds no scores, name those that do with --detector.")

    @property
    def columns(self) -> list[str]:
        """The columns that were taken for detectors, in the file's order."""
        keys = dict.fromkeys([*self._keys, *self._is_detector]) if self._is_wide else ()
        return [self._spelt(key) for key in keys if self._is_detector.get(key)]

    def notes(self) -> Iterator[str]:
        if self._chosen:
            return
        if self._is_wide:
            yield f"Read as detectors: the columns {', '.join(self.columns)}. To choose, use --detector."
        unread = [key for key in self._keys if not self._is_detector.get(key) and (self._is_wide or "score" in key)]
        if unread := [key for key in unread if key not in ("scores", "reasons")]:
            why = "they hold no numbers" if self._is_wide else "--detector does not name them"
            yield f"Not read as detectors, as {why}: the columns {', '.join(map(self._spelt, unread))}."

    def _scores(self, row: ReadOnlyRow, place: Place) -> Scores:
        scores: Scores
        if not self._keys:
            self._keys = list(filter(self._may_be_one, row))
        if "score" in row and (not self._chosen or self._chosen.isdisjoint(row) or row.get("detector")):
            scores = {cell_text(row.get("detector")): _score(row["score"], "score")}
        elif isinstance(row.get("scores"), Mapping) and row["scores"]:
            scores = {cell_text(name): _score(value, name) for name, value in row["scores"].items()}
        else:
            scores = dict(self._in_columns(row, place))
        if not self._name:
            return scores
        self._own_names.update(scores)
        if len(self._own_names) > 1:
            raise UserError(f"{self._reading.shown} has several detectors, so it cannot be called '{self._name}'.")
        return dict.fromkeys([self._name], *scores.values()) if scores else {}

    def _in_columns(self, row: ReadOnlyRow, place: Place) -> Iterator[tuple[str, float]]:
        keys = [key for key in row if key in self._chosen] if self._chosen else list(filter(self._may_be_one, row))
        # A public set's numbers, such as an essay's grade, are no detector's.
        if not keys or (self._reading.columns.public_set and not self._chosen):
            raise ValueError(cells.lacks(row, "score"))
        self._is_wide = True
        for key in keys:
            if not _is_null(value := row[key]):
                is_number = _finite_number(value) is not None
                if not self._is_detector.setdefault(key, is_number):
                    (self._numbers if is_number else self._words)[key] += 1
                    first = f"{place.origin}: the column '{key}' has {reprlib.repr(value)}, and mostly numbers below"
                    self._first_words.setdefault(key, first)
        if all(self._is_detector.get(key) is False for key in keys):
            raise ValueError(cells.lacks(row, "score"))
        return ((self._spelt(key), _score(row[key], key)) for key in keys if self._is_detector.get(key))

    def _may_be_one(self, key: str) -> bool:
        if key not in self._has_role:  # Every row asks, so each name is worked out once.
            self._has_role[key] = (plain := compact(key)) in self._others or bool(_ROW_NUMBERS.fullmatch(plain))
        return key in self._is_detector or not self._has_role[key]

    def _spelt(self, key: str) -> str:
        return self._reading.columns.spellings.get(key, key)


class ScoresById:
    """The scores of files that hold no more than ids, for joining with their texts."""

    def __init__(self, files: Sequence[ScoreRows]) -> None:
        self._found: dict[tuple[str | None, ...], tuple[ReadOnlyRow, Scores]] = {}
        self._taken: set[tuple[str | None, ...]] = set()
        self._unscored: set[str | None] = set()
        self._counts_rows = False
        for file in files:
            deque(file.parsed(self._keep), maxlen=0)

    def take(self, row: ReadOnlyRow, place: Place) -> tuple[ReadOnlyRow, Scores] | None:
        """A text's row with what the files add to it, and its scores. Without an id, its number stands for one."""
        identifier = cell_key(row.get("id")) or str(place.number)
        self._counts_rows |= cell_key(row.get("id")) is None
        keys = [(identifier, cells.label_of(row), cells.method_of(row)), (identifier, None, ORIGINAL)]
        if (key := next(filter(self._found.__contains__, keys), None)) is None:
            self._unscored.add(identifier)
            return None
        if key in self._taken:
            raise ValueError(f"several texts have the id {reprlib.repr(identifier)}, so its score fits no one of them")
        self._taken.add(key)
        more, scores = self._found[key]
        return {**more, **{name: value for name, value in row.items() if value is not None}}, scores

    def unused(self) -> list[str | None]:
        """The ids whose scores no text took. Raises if that shows the join to be wrong."""
        unused = [key[0] for key in self._found if key not in self._taken]
        if clash := next(filter(self._unscored.__contains__, unused), None):
            raise UserError(
                f"The id {reprlib.repr(clash)} has another label or method among the scores than in --data. "
                "If that label is the detector's prediction, remove or rename its column."
            )
        if self._counts_rows and (unused or self._unscored):
            raise UserError("--data has rows without an 'id', and the scores' ids are not its row numbers from 1.")
        return unused

    def _keep(self, row: ReadOnlyRow, place: Place, scores: Scores) -> None:
        if (identifier := cell_key(row.get("id"))) is None:
            raise ValueError("it needs the 'id' of its text in --data")
        key = (identifier, cells.label_of(row), cells.method_of(row))
        _, known = self._found.setdefault(
            key, ({name: row[name] for name in ("faithful", "strict") if name in row}, {})
        )
        if not known.keys().isdisjoint(scores):
            raise ValueError(f"the id {reprlib.repr(identifier)} {REPEATED}")
        known.update(scores)


def _score(value: Any, name: str) -> float:
    if _is_null(value):
        return CAUGHT
    if (score := _finite_number(value)) is not None:
        return score
    comma = ". In a table, set data.decimal=comma, or point if commas separate thousands" if "," in str(value) else ""
    raise ValueError(f"'{name}' must be a finite number, or null if there is none, not {reprlib.repr(value)}{comma}")


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in ("", *NO_VALUE))


def _finite_number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, ArithmeticError):
        if not isinstance(value, bool) and abs(number := _number(value)) < MAX_SCORE:
            return number
    return None


def _number(value: Any) -> float:
    """Parses a number, also as a spreadsheet shows it: with a typeset minus, thousands separators or a percent sign."""
    if not isinstance(value, str):
        return float(value)
    typed = value.strip().replace("\u2212", "-")
    return parse_share(typed.replace(",", "") if _WITH_THOUSANDS.fullmatch(typed) else typed)
