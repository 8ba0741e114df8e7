"""All that an evaluation has measured, in columns. Every array has one entry for each original text."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from stealthrl.attacks.edits import Effect
from stealthrl.data.cells import cell_text
from stealthrl.errors import UserError, suggest
from stealthrl.evaluation.attackers import Attacker
from stealthrl.meaning.verdicts import Reason
from stealthrl.scoring.thresholds import Shipped
from stealthrl.text import SHORT_TOKENS, count_tokens

UNNAMED = "detector"  # The detector's name, if a file of scores gives none.
MEASURES = ("bertscore", "entailment", "perplexity", "flesch", "copy_rate")
SHORT = f"short: under {SHORT_TOKENS} tokens"

Relation = Literal["trained against", "related", "held out"]

Mask = np.ndarray | np.bool_  # Marks some of the texts, or none.
_LENGTHS = ((SHORT_TOKENS, SHORT), (200, "100 to 199 tokens"), (500, "200 to 499 tokens"))
_MAX_SLICES = 40
_NUMBER_BINS = 5


@dataclass(frozen=True)
class Column:
    codes: np.ndarray
    values: list[str | None]  # By code.

    def rows_of(self, value: str | None) -> np.ndarray:
        return self.codes == (self.values.index(value) if value in self.values else -1)

    def slices(self) -> Iterator[tuple[str, np.ndarray]]:
        """The rows of each value. If there are too many, numbers are binned and the rarest names are pooled."""
        names = {code: value for code, value in enumerate(self.values) if value is not None}
        numbers = _as_numbers(self.values)
        if len(names) > _MAX_SLICES and numbers is not None:
            by_row = numbers[self.codes]
            edges = np.unique(np.nanquantile(by_row, np.linspace(0, 1, _NUMBER_BINS + 1)[:-1], method="lower"))
            for low, high in zip(edges, [*edges[1:], np.inf], strict=True):
                rows = np.flatnonzero((low <= by_row) & (by_row < high))
                yield f"{low:.15g} to {by_row[rows].max():.15g}", rows
            return
        counts = np.bincount(self.codes, minlength=len(self.values))
        by_size = sorted(names, key=lambda code: -counts[code])
        shown, pooled = by_size[:_MAX_SLICES], by_size[_MAX_SLICES:]
        by_name = {code: (names[code] != SHORT, names[code].casefold()) for code in shown}
        for code in sorted(shown, key=lambda code: by_name[code] if numbers is None else numbers[code]):
            yield names[code], np.flatnonzero(self.codes == code)
        if pooled:
            yield f"({len(pooled)} rarer value{'s' * (len(pooled) > 1)})", np.flatnonzero(np.isin(self.codes, pooled))


@dataclass(frozen=True)
class Texts:
    ids: list[str]
    documents: np.ndarray
    is_ai: np.ndarray
    in_data: np.ndarray  # False for the rows of a calibration file.
    columns: dict[str, Column]
    has_ids: bool = True  # False if some ids are only the numbers of their rows.


@dataclass
class Method:
    """One way of rewriting the AI texts. `none` holds all texts as they are, and an innocent edit human ones too."""

    name: str
    present: np.ndarray
    texts: Mapping[int, str] = field(default_factory=dict)
    scores: dict[str, np.ndarray] = field(default_factory=dict)  # By detector; NaN where there is none.
    measures: dict[str, np.ndarray] = field(default_factory=dict)  # MEASURES, `faithful` and `strict`, likewise.
    relations: dict[str, Relation] = field(default_factory=dict)  # Where they differ from the detector's own.
    trained_on: Mask = np.False_  # The texts that its policy was trained on.
    title: str | None = None  # A built-in method's, in plain words.
    effect: Effect | None = None  # An edit's, which stands in for the judge.
    reasons: Mapping[int, list[Reason]] = field(default_factory=dict)  # The judge's, by row.
    attacker: Attacker | None = None  # The language model behind it, if it is one of ours.


@dataclass(frozen=True)
class Detector:
    name: str
    scale: str
    relation: Relation | None = None
    given_threshold: float | None = None  # On the scale of its scores.
    is_recommended: bool = False  # A repair gave that threshold, and not the user.
    shipped: Shipped | None = None
    trained_on: Mask = np.False_
    is_probability: bool = False  # Its scores are log-odds, but its users give and get thresholds as probabilities.


@dataclass(frozen=True)
class Table:
    texts: Texts
    methods: list[Method]  # `none` is the first.
    detectors: list[Detector]
    notes: list[str]
    about: dict[str, Any] = field(default_factory=lambda: {"judge": None, "runs": []})  # Goes into results.json.
    pending: Sequence[str] = ()  # Methods that are still to run.

    @property
    def original(self) -> Method:
        return self.methods[0]

    def method(self, name: str) -> Method:
        return next(method for method in self.methods if method.name == name)

    def strongest_paraphraser(self) -> tuple[Method, Attacker] | None:
        known = ((method, method.attacker) for method in self.methods if method.attacker)
        return max(known, key=lambda each: (not each[1].is_weak, each[1].samples), default=None)

    def idle_edits(self) -> list[str]:
        """The built-in edits that left every AI text as it was."""
        rows = np.flatnonzero(self.texts.is_ai).tolist()
        edits = [method for method in self.methods if method.title and method.effect and rows]
        return [each.name for each in edits if all(each.texts[row] == self.original.texts[row] for row in rows)]

    def edits_humans(self, method: Method) -> bool:
        return method is not self.original and bool((method.present & ~self.texts.is_ai).any())


class TextsBuilder:
    """Builds `Texts` row by row. It keeps each distinct value once, so that a million rows stay small."""

    def __init__(self, by: Sequence[str]) -> None:
        self._asked = [name.strip().lower() for name in by]
        self._coded = {name: array("i") for name in ("domain", "generator", "length", "group", *self._asked)}
        self._codes: dict[str, dict[Any, int]] = {name: {} for name in self._coded}
        self._seen_columns: set[str] = set()
        self._document_codes: dict[str, int] = {}
        self._ids: list[str] = []
        self._documents, self._is_ai, self._in_data = array("i"), array("b"), array("b")

    def add(self, identifier: str, is_ai: bool, in_data: bool) -> int:
        """Adds a text and returns its row, whose document and columns `describe` then fills in."""
        self._ids.append(identifier)
        self._is_ai.append(is_ai)
        self._in_data.append(in_data)
        for codes in (self._documents, *self._coded.values()):
            codes.append(0)
        return len(self._ids) - 1

    def describe(self, row: int, document: str, text: str | None, columns: Mapping[str, Any]) -> None:
        self._documents[row] = self._document_codes.setdefault(document, len(self._document_codes))
        self._seen_columns.update(columns)
        for name, codes in self._codes.items():
            value = length_band(text) if name == "length" and text is not None else cell_text(columns.get(name))
            self._coded[name][row] = codes.setdefault(value.lower() if value and name == "group" else value, len(codes))

    def build(self) -> Texts:
        for name in self._asked:
            if not any(self._codes[name]):
                raise UserError(f"No row has the column '{name}' of --by. {suggest(name, sorted(self._seen_columns))}")
        # Documents are numbered by name, so that the order of the rows changes no split and no interval.
        ranks = np.argsort([self._document_codes[name] for name in sorted(self._document_codes)])
        columns = {name: Column(np.array(coded), list(self._codes[name])) for name, coded in self._coded.items()}
        is_ai, in_data = (np.array(flags, dtype=bool) for flags in (self._is_ai, self._in_data))
        return Texts(self._ids, ranks[np.array(self._documents)], is_ai, in_data, columns)


def length_band(text: str) -> str:
    tokens = count_tokens(text)
    return next((name for limit, name in _LENGTHS if tokens < limit), "500 tokens or more")


def _as_numbers(values: list[str | None]) -> np.ndarray | None:
    try:
        numbers = np.array([np.nan if value is None else float(value) for value in values])
    except ValueError:
        return None
    return None if np.isinf(numbers).any() else numbers
