"""CSV and its kin, with any of the usual delimiters."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TextIO

from stealthrl.config.data import FileConfig
from stealthrl.data.formats.sheet import Sheet
from stealthrl.data.formats.streams import lines_of, start_of
from stealthrl.data.formats.tables import (
    HEADER_WITHIN,
    Cells,
    Line,
    cells_of,
    filled,
    find_header,
    known_names,
    table_rows,
)
from stealthrl.data.limits import MAX_ROW_CHARACTERS

_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_NO_DELIMITER = "\x1f"  # A single column has none, so its commas need no quotes.

csv.field_size_limit(MAX_ROW_CHARACTERS)


def delimited_sheet(name: str, file: TextIO, settings: FileConfig) -> Sheet:
    start = start_of(file)
    delimiter, header = _header(start, settings)
    if len(header) == 1:
        delimiter = _NO_DELIMITER
    lines = _lines(lines_of(name, file), delimiter, settings, _is_padded(header))
    kind = f"a table with {_DELIMITERS.get(delimiter, 'one column')}"
    return Sheet(kind, table_rows(name, lines, settings, has_semicolons=delimiter == ";"))


def looks_like_a_table(start: str, settings: FileConfig) -> bool:
    """Prose has commas too, but spaces after them. And its title may be Essay."""
    delimiter, header = _header(start, settings)
    if len(header) == 1:
        return header[0].strip().lower() in ("text", (settings.columns.get("text") or "text").lower())
    if header:
        return known_names(header, settings) > 1 or not _is_padded(header)
    first, *others = cells_of(islice(filled(_lines(io.StringIO(start.strip()), delimiter, settings)), 3)) or [()]
    is_even = bool(others) and all(len(cells) == len(first) > 1 for cells in others)
    return is_even and (delimiter == "\t" or all(cell[:1].isalpha() and len(cell) < 50 for cell in first[1:]))


def _is_padded(header: Cells) -> bool:
    return len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)


def _header(start: str, settings: FileConfig) -> tuple[str, Cells]:
    """The delimiter that makes the best header. Without one, the commonest in the first line."""
    headers: dict[str, Cells] = {}
    for delimiter in _DELIMITERS:
        head = cells_of(islice(filled(_lines(io.StringIO(start), delimiter, settings)), HEADER_WITHIN))
        if (index := find_header(head, settings)) is not None:
            headers[delimiter] = head[index]
    if not headers:
        return max(_DELIMITERS, key=start.lstrip().partition("\n")[0].count), ()
    return max(headers.items(), key=lambda item: (known_names(item[1], settings), len(item[1])))


def _lines(lines: Iterable[str], delimiter: str, settings: FileConfig, is_padded: bool = False) -> Iterator[Line]:
    quote = '"' if settings.quotes else None
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=is_padded, strict=True)
    while True:
        number = reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            reach = f", which reaches to line {reader.line_num}," if reader.line_num > number else ""
            advice = "If quotation marks are ordinary characters here, set data.quotes=false"
            yield number, ValueError(f"a quoted cell{reach} does not end as it should ({str(error)!r}). {advice}")
