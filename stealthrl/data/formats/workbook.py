"""Reads a sheet of an xlsx workbook. Cells become text, as they would in the same table saved as CSV."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, time
from functools import cached_property
from typing import Any, BinaryIO
from xml.parsers import expat

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from stealthrl.config import FileConfig
from stealthrl.data.cells import with_line_feeds
from stealthrl.data.formats.streams import Sheet
from stealthrl.data.formats.tables import (
    HEADER_WITHIN,
    Line,
    StoredNumber,
    cells_of,
    filled,
    find_header,
    first_lines,
    table_rows,
)
from stealthrl.data.formats.workbook_archive import WorkbookArchive
from stealthrl.errors import UserError, one_line, suggest
from stealthrl.limits import LONG_ROW, MAX_BLANK_LINES, MAX_ROW_CHARACTERS, OverLimit, check_unpacked
from stealthrl.messages import warn

_CELL_BYTES = 8  # openpyxl fills a row with empty cells up to its last formatted one.
_Merges = dict[int, dict[int, int]]  # The last row of each merged range, by its first row and first column.


def workbook_sheet(name: str, file: BinaryIO, packed_bytes: int, settings: FileConfig) -> Sheet:
    book = _Workbook(name, file, packed_bytes)
    headers: dict[str, int | None] = {}  # The row of the header, for each sheet that is not empty.
    for each in book.titles:
        if head := first_lines(filled(book.lines(each)), HEADER_WITHIN):
            headers[each] = None if (index := find_header(cells_of(head), settings)) is None else head[index][0]
    if (title := settings.sheet) is None:
        used = list(headers) or book.titles[:1]
        tables = [title for title in used if headers.get(title)] or used
        if len(tables) != 1:
            raise UserError(f"{name} has several sheets. Choose one with data.sheet: {', '.join(tables)}.")
        (title,) = tables
        if others := [other for other in used if other != title]:
            warn(f"{name}: only the sheet '{title}' has a table of texts or scores, and not {', '.join(others)}.")
    elif title not in book.titles:
        raise UserError(f"{name} has no sheet '{title}'. {suggest(title, book.titles)}")
    lines = filled(book.lines(title))  # Drop blank rows first, so that fully merged rows stay one row.
    if (header_line := headers.get(title)) and (merges := book.merges(title)):
        lines = _filled_down(lines, merges, header_line)
    return Sheet(f"the sheet '{title}' of a workbook", table_rows(name, lines, settings, is_grid=True), "row")


class _Workbook:
    """Streams the sheets of a workbook through openpyxl, and reports damage as a UserError."""

    def __init__(self, name: str, file: BinaryIO, packed_bytes: int) -> None:
        self._name, self._file, self._packed_bytes, self._unpacked_bytes = name, file, packed_bytes, 0
        with self._reporting_damage():
            self._archive = WorkbookArchive(file, packed_bytes)
            if not any(member.startswith("xl/") for member in self._archive.namelist()):
                advice = "Unpack it, or save it as xlsx, CSV or plain text"
                raise UserError(f"{name} is a zip archive or an office file, but no xlsx workbook. {advice}.")
            self._reader = self._read(data_only=False)
        self.titles: list[str] = [sheet.title for sheet in self._reader.wb.worksheets]

    def lines(self, title: str) -> Iterator[Line]:
        """Yields the rows that have cells, each up to its last value."""
        computed = None
        with self._reporting_damage():
            for number, cells in enumerate(_rows(self._reader.wb[title]), start=1):
                if number > MAX_BLANK_LINES:
                    raise OverLimit(f"is over the limit of {MAX_BLANK_LINES:,} rows in a sheet")
                if not cells:
                    continue
                typed = {column: cell for column, cell in enumerate(cells) if cell.value is not None}
                if any(cell.data_type == "f" for cell in typed.values()):
                    computed = computed or enumerate(_rows(self._computed[title]), start=1)
                    cells = next(row for at, row in computed if at == number)
                    if any(_has_no_saved_value(cell, cells[column]) for column, cell in typed.items()):
                        advice = "Make it text, or save the file from a spreadsheet program"
                        yield number, ValueError(f"a cell starts with '=', and no value is saved for it. {advice}")
                        continue
                yield number, self._texts({column: cells[column].value for column in typed}, len(cells))

    def _texts(self, values: dict[int, Any], width: int) -> list[str] | ValueError:
        """A row's cells from its values by column. Measures them first, as any number of cells can share a string."""
        characters = sum(len(value) for value in values.values() if isinstance(value, str))
        self._unpacked_bytes += characters + _CELL_BYTES * width
        check_unpacked(self._unpacked_bytes, self._packed_bytes)
        if characters > MAX_ROW_CHARACTERS:
            return ValueError(LONG_ROW)
        texts = [""] * (max(values, default=-1) + 1)
        for column, value in values.items():
            texts[column] = _text(value)
        return texts

    def merges(self, title: str) -> _Merges:
        """Finds the merged ranges in the sheet's XML, because openpyxl's read-only mode does not report them."""
        merges: _Merges = defaultdict(dict)

        def collect(tag: str, attributes: dict[str, str]) -> None:
            if tag.endswith("mergeCell"):
                left, top, _, bottom = range_boundaries(attributes["ref"])
                merges[top][left - 1] = bottom

        parser = expat.ParserCreate()
        parser.StartElementHandler = collect
        paths = {sheet.name: link.target for sheet, link in self._reader.parser.find_sheets()}
        with self._reporting_damage(), self._archive.open(paths[title]) as xml:
            parser.ParseFile(xml)
        return merges

    @cached_property
    def _computed(self) -> Any:
        """The workbook with saved values in place of formulas. A formula without a saved value looks empty here."""
        return self._read(data_only=True).wb

    def _read(self, data_only: bool) -> Any:
        reader = ExcelReader(self._file, read_only=True, data_only=data_only, keep_links=False)
        reader.archive = self._archive
        reader.read()
        return reader

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        warnings.filterwarnings("ignore", module="openpyxl")  # They concern styles and extensions, not data.
        try:
            yield
        except (UserError, OverLimit):
            raise
        except Exception as error:  # zipfile, the XML parser and openpyxl raise a dozen classes.
            raise UserError(f"{self._name} is a damaged or incomplete workbook. {one_line(error)}") from None


def _filled_down(lines: Iterable[Line], merges: _Merges, header_line: int) -> Iterator[Line]:
    """Copies the value of each merged range below the header from its first row to its other rows."""
    reaching: dict[int, tuple[str, int]] = {}  # By column: a value, and the last row that has it.
    for number, cells in lines:
        if not isinstance(cells, ValueError) and number > header_line:
            begun = merges.get(number, {})
            reaching |= {column: (cells[column], last) for column, last in begun.items() if column < len(cells)}
            above = {column: value for column, (value, last) in reaching.items() if number <= last}
            padded = [*cells, *[""] * (max(above, default=-1) + 1 - len(cells))]
            cells = [cell or above.get(column, "") for column, cell in enumerate(padded)]
        yield number, cells


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs state too small a size, and openpyxl would stop there.
    return iter(sheet.rows)


def _has_no_saved_value(typed: Any, saved: Any) -> bool:
    return bool(typed.data_type == "f" and saved.value is None and saved.data_type == "n")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return with_line_feeds(unescape(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, float):
        return StoredNumber(value)
    return "" if value is None else str(value)
