"""Reads CSV and TSV files, and detects their delimiter."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import TextIO

from stealthrl.config import FileConfig
from stealthrl.data.formats import tables
from stealthrl.data.formats.stray_quotes import seems_to_join_rows
from stealthrl.data.formats.streams import Sheet, lines_of, start_of
from stealthrl.data.formats.tables import Cells, Line
from stealthrl.data.names import GROUP_FLAGS, LABEL_FLAGS, compact
from stealthrl.errors import UserError
from stealthrl.limits import LONG_ROW, MAX_COLUMNS, MAX_ROW_CHARACTERS, MAX_ROW_SEPARATORS, WIDE_ROW

_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_ROW_NAME = re.compile(r'".*"\n"\d+"([\t;,])')
_NO_DELIMITER = "\x1f"  # A single column has none, so its commas need no quotes.

csv.field_size_limit(MAX_ROW_CHARACTERS)


def delimited_sheet(name: str, file: TextIO, settings: FileConfig) -> Sheet:
    start = start_of(file)
    delimiter, header = _delimiter_and_header(start, settings)
    text_lines = lines_of(name, file)
    if own := _delimiter_after_row_names(start, settings):
        delimiter, text_lines = own, chain([f'""{own}{next(text_lines)}'], text_lines)
    elif len(header) == 1:
        delimiter = _NO_DELIMITER
    is_padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    parse = partial(_lines, delimiter=delimiter, settings=settings, is_padded=is_padded)
    lines = _within_limits(name, text_lines, delimiter, parse)
    lines = _refusing_joined_rows(lines, delimiter, is_padded) if settings.quotes == "auto" else lines
    kind = f"a table with {_DELIMITERS.get(delimiter, 'one column')}"
    return Sheet(kind, tables.table_rows(name, lines, settings, has_semicolons=delimiter == ";"))


def looks_like_a_table(start: str, settings: FileConfig) -> bool:
    """Whether a file starts like a table and not like prose, which has spaces after commas and may be titled Essay."""
    delimiter, header = _delimiter_and_header(start, settings)
    first, *others = _head(start.strip(), delimiter, settings, 3) or [()]
    if len(header) == 1:
        return first[:1] == [header[0].strip()] and tables.is_named(header[0], "text", settings)
    if header:
        is_tight = delimiter == "\t" or not any(cell.startswith(" ") for cell in header)
        flags = {*LABEL_FLAGS, *GROUP_FLAGS}.intersection(map(compact, header))
        known = tables.known_names(header, settings) + len(flags)
        return (is_tight and delimiter != "|") or (first == header and known > 1)
    is_even = bool(others) and all(len(cells) == len(first) > 1 for cells in others)
    return is_even and (delimiter == "\t" or all(cell[:1].isalpha() and len(cell) < 50 for cell in first[1:]))


def _within_limits(
    name: str, lines: Iterable[str], delimiter: str, parse: Callable[[Iterable[str]], Iterator[Line]]
) -> Iterator[Line]:
    """Parses lines, measuring each row on its way in: `csv` builds a row whole, and it may span any number of lines."""
    first = characters = separators = 0

    def measured() -> Iterator[str]:
        nonlocal first, characters, separators
        for number, line in enumerate(lines, start=1):
            first = first or number
            characters += len(line)
            separators += line.count(delimiter) + 1
            if characters > MAX_ROW_CHARACTERS or separators > MAX_ROW_SEPARATORS:
                many = f"the row is over the limit of {MAX_ROW_SEPARATORS:,} delimiters and line ends"
                hint = " A quotation mark there may never be closed." if number > first else ""
                raise UserError(f"{name}, line {first}: {LONG_ROW if characters > MAX_ROW_CHARACTERS else many}.{hint}")
            yield line

    for number, cells in parse(measured()):
        first = characters = separators = 0
        if not isinstance(cells, ValueError) and len(cells) > MAX_COLUMNS:
            raise UserError(f"{name}, line {number}: {WIDE_ROW}.")
        yield number, cells


def _refusing_joined_rows(lines: Iterable[Line], delimiter: str, is_padded: bool) -> Iterator[Line]:
    for number, cells in lines:
        if not isinstance(cells, ValueError) and seems_to_join_rows(cells, delimiter, is_padded):
            last = number + sum(cell.count("\n") for cell in cells)
            cells = ValueError(
                f"a quoted cell reaches to line {last}, and its lines look like rows. If its quotation marks are "
                "ordinary characters, set data.quotes=false. If it is one cell, set data.quotes=true"
            )
        yield number, cells


def _delimiter_after_row_names(start: str, settings: FileConfig) -> str | None:
    """The delimiter of a file from R's write.table, whose quoted row numbers have no header cell. Otherwise None."""
    if not (found := _ROW_NAME.match(start)):
        return None
    header, *rows = tables.cells_of(islice(_lines(io.StringIO(start), found[1], settings), 3))
    return found[1] if all(len(row) == len(header) + 1 for row in rows) else None


def _delimiter_and_header(start: str, settings: FileConfig) -> tuple[str, Cells]:
    """Picks the delimiter whose header names most known columns, or else the commonest one in the first line."""
    headers: dict[str, Cells] = {}
    for delimiter in _DELIMITERS:
        head = _head(start, delimiter, settings, tables.HEADER_WITHIN)
        if (index := tables.find_header(head, settings)) is not None:
            headers[delimiter] = head[index]
    if not headers:
        return max(_DELIMITERS, key=start.lstrip().partition("\n")[0].count), ()
    return max(headers.items(), key=lambda item: (tables.known_names(item[1], settings), len(item[1])))


def _head(start: str, delimiter: str, settings: FileConfig, count: int) -> list[Cells]:
    return tables.cells_of(islice(tables.filled(_lines(io.StringIO(start), delimiter, settings)), count))


def _lines(lines: Iterable[str], delimiter: str, settings: FileConfig, is_padded: bool = False) -> Iterator[Line]:
    quote = '"' if settings.quotes else None
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=is_padded, strict=True)
    while True:
        number = reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error:
            reach = f", which reaches to line {reader.line_num}," if reader.line_num > number else ""
            advice = "If quotation marks are ordinary characters here, set data.quotes=false"
            yield number, ValueError(f"a quoted cell{reach} does not end as it should. {advice}")
