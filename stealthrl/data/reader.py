"""Reads the user's data into records. No row is dropped silently: a bad one raises an error or a warning."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from stealthrl.config import DataConfig, FileConfig
from stealthrl.data.cells import ReadOnlyRow, as_json, cell_text, cell_word, group_of, is_original, label_of, text_of
from stealthrl.data.columns import Columns, plain_keys
from stealthrl.data.formats.choice import open_sheet
from stealthrl.data.formats.json_text import json_lines
from stealthrl.data.formats.streams import Sheet, as_text, lines_of, opened
from stealthrl.data.settings import settings_for
from stealthrl.data.writer import DefaultId
from stealthrl.errors import UserError
from stealthrl.messages import counted, warn
from stealthrl.paths import STANDARD_INPUT, locate
from stealthrl.records import Record, Sample

SAMPLE = str(Path(__file__).with_name("sample.jsonl"))
HELD_OUT_SAMPLE = str(Path(__file__).with_name("held_back.jsonl"))

Parsed = TypeVar("Parsed")

_SKIPS_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Rows:
    """Data that is in memory already. `name` stands for it in messages."""

    name: str
    rows: Sequence[Any]

    def __str__(self) -> str:
        return self.name


Source = str | Rows  # A file's name, or rows.


class Place(NamedTuple):
    number: int  # The row's id, unless it has its own.
    origin: str


class Reading:
    """One pass over a data source. Afterwards, `kind` and `columns` tell how it was interpreted."""

    def __init__(self, source: Source, data: DataConfig, needs_text: bool = True, may_lack_text: bool = False) -> None:
        self._source, name = source, str(source)
        self._settings = settings_for(name, data) if isinstance(source, str) else data
        # A header is known by its text or score column. Where there may be none, an id or a label will do.
        named = ({"id": "id", "label": "label"} if may_lack_text else {}) | self._settings.columns
        self._sheet_settings = self._settings.model_copy(update={"columns": named})
        self.shown = "standard input" if name == STANDARD_INPUT else name
        self.columns = Columns(name, self.shown, self._settings, needs_text)
        self.kind, self.skipped = "", 0

    def records(self) -> Iterator[Record]:
        skips, kept, empty, first = self._settings.skip_bad_rows, 0, 0, ""
        for record in self.parsed(_record):
            if is_empty := not record.text.strip():
                empty, first = empty + 1, first or record.origin
            if not (is_empty and skips):
                kept += 1
                yield record
        if not kept:
            raise UserError(f"{self.shown} has only bad rows and empty texts.")
        if empty:
            others = f", as in {counted(empty - 1, 'other row')}" if empty > 1 else ""
            advice = "Such rows are skipped" if skips else "Remove any rows that hold totals or units"
            warn(f"{first}: the text is empty{others}. {advice}.")

    def parsed(self, parse: Callable[[ReadOnlyRow, Place], Parsed]) -> Iterator[Parsed]:
        """Yields `parse` of each row, with standard column names. `parse` raises ValueError for a bad row."""
        count = 0
        with _open(self._source, self.shown, self._sheet_settings) as sheet:
            self.kind = sheet.kind
            for number, (at, found) in enumerate(sheet.rows, start=1):
                origin = at if isinstance(at, str) else f"{self.shown}, {sheet.unit} {at}"
                place = Place(int(at) if sheet.ids_are_lines else number, origin)
                try:
                    if isinstance(found, ValueError):
                        raise found
                    made = [parse(_without_default_document(row), place) for row in self.columns.rows(found)]
                except ValueError as error:
                    self._skip(f"{origin}: {error}.", is_first=not count)
                else:
                    count += 1
                    yield from made
        self.columns.check_named()
        if not count:
            raise UserError(f"{self.shown} has only bad rows." if self.skipped else f"{self.shown} is empty.")
        self.columns.report()
        if self.skipped:
            warn(f"{self.shown}: skipped {self.skipped:,} of its {count + self.skipped:,} rows as bad.")

    def _skip(self, fault: str, is_first: bool) -> None:
        if not self._settings.skip_bad_rows:
            if is_first:  # Wrong settings are then a likelier cause than a bad row.
                self.columns.check_named()
            raise UserError(fault if is_first else f"{fault} To go on without such rows, set data.skip_bad_rows=true.")
        self.skipped += 1
        if self.skipped <= _SKIPS_SHOWN:
            warn(f"Skipped {fault}")


def is_same(one: Source, other: Source) -> bool:
    if isinstance(one, Rows) or isinstance(other, Rows):
        return getattr(one, "rows", None) == getattr(other, "rows", None)
    return locate(one).exists() and locate(one).samefile(locate(other))


def read_data(sources: Iterable[Source], data: DataConfig) -> list[Record]:
    return [record for source in dict.fromkeys(sources) for record in Reading(source, data).records()]


def read_or_sample(sources: Sequence[Source], data: DataConfig, sample: str) -> list[Record]:
    if not sources and not data.allow_sample:
        raise UserError("This config needs --data: the bundled sample is too small for it.")
    return read_data(sources, data) if sources else read_records(sample, "utf-8")


def without_rewrites(records: Sequence[Record]) -> Sequence[Record]:
    """Leaves out the rows that have a `method`, unless there are no others."""
    original = list(filter(is_original, records))
    if records and not original:
        warn("Every row has a 'method', so the sources are rewrites themselves.")
    elif left_out := len(records) - len(original):
        warn(f"Left out: {counted(left_out, 'row')} with a 'method', which marks a rewrite.")
    return original or records


def read_records(name: str, encoding: str | None = None) -> list[Record]:
    """Reads JSON Lines that StealthRL ships or has stored. No data settings or column aliases apply."""
    records = []
    with opened(name, locate(name)) as file:
        for line, row in json_lines(lines_of(name, as_text(name, file, encoding))):
            place = Place(int(line), f"{name}, line {line}")
            try:
                if isinstance(row, ValueError):
                    raise row
                records.append(_record(dict(zip(plain_keys(row), row.values(), strict=True)), place))
            except ValueError as error:
                raise UserError(f"{place.origin}: {error}.") from None
    if not records:
        raise UserError(f"{name} is empty.")
    return records


def _open(source: Source, shown: str, settings: FileConfig) -> AbstractContextManager[Sheet]:
    if isinstance(source, str):
        return open_sheet(source, shown, settings)
    rows = (as_json(row) if isinstance(row, Mapping) else ValueError("a row must be a dict") for row in source.rows)
    return nullcontext(Sheet("rows", enumerate(rows, start=1), "row"))


def _without_default_document(row: ReadOnlyRow) -> ReadOnlyRow:
    """Drops a document that `stealthrl data` filled in with the row number, which other files would share."""
    is_printed = list(row)[:3] == ["id", "document", "text"] and {"generator", "method"} <= row.keys()
    number = cell_text(row.get("id")) or ""
    return {**row, "document": None} if is_printed and number.isdigit() and row["document"] == number else row


def _record(row: ReadOnlyRow, place: Place) -> Record:
    text, columns = text_of(row), {k: v for k, v in row.items() if k != "text" and not isinstance(v, DefaultId)}
    identifier = cell_text(row.get("id")) or str(place.number)
    return Record(identifier, text, label_of(row), group_of(row), place.origin, columns)


def sample_of(row: ReadOnlyRow, place: Place) -> Sample:
    """Parses a source and its rewrite. A row of samples.jsonl also gives its step and whether it was cut off."""
    if not (source := text_of(row, "source")).strip():
        raise ValueError("the source is empty")
    record = Record(str(place.number), source, group=group_of(row), origin=place.origin, columns={"id": row.get("id")})
    step, is_cut_off = cell_word(row.get("step")) or "", row.get("finish_reason") == "length"
    text = text_of(row)
    if not step.isdecimal():
        return Sample(record, text, {}, is_cut_off)
    # Training scored its rewrite as it was sampled, with whatever line ends it has.
    return Sample(record, row["text"] if "finish_reason" in row else text, {}, is_cut_off, int(step))
