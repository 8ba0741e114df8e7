"""From the cells of a CSV file or a workbook to rows: the header, what stands around it, and decimal commas."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from stealthrl.config.data import FileConfig
from stealthrl.data.cells import NO_VALUE
from stealthrl.data.formats.sheet import Found, note
from stealthrl.data.names import LABEL_FLAGS, MAIN_COLUMNS, ONLY_ONCE, OTHER_COLUMNS, compact
from stealthrl.errors import UserError

Cells = Sequence[str]
Line = tuple[int, Cells | ValueError]

HEADER_WITHIN = 50

_SAMPLED_ROWS = 1000
_NUMBER = re.compile(r"[-+\u2212]?[\d.,]*\d([eE][-+]?\d+)?\s?%?")
_EITHER_WAY = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")  # A fraction to some, and thousands to others.


def known_names(cells: Cells, settings: FileConfig) -> int:
    """How many of the cells name a column, or 0 if none names one that a file is read for."""
    names = {compact(cell) for cell in cells if len(cell) < 200}
    main = MAIN_COLUMNS | {compact(name) for name in settings.columns.values() if name}
    return len(names & (main | OTHER_COLUMNS)) if names & main else 0


def find_header(head: Sequence[Cells], settings: FileConfig) -> int | None:
    """A title may be the name of a column, and so may a cell. But a title is narrower than what follows it."""
    alone, widest = None, 0
    for index, cells in enumerate(head[:HEADER_WITHIN]):
        width = sum(bool(cell.strip()) for cell in cells)
        if known_names(cells, settings):
            if width > 1 and (width > widest or OTHER_COLUMNS & set(map(compact, cells))):
                return index
            if alone is None and width == 1 and widest <= 1:
                alone = index
        widest = max(widest, width)
    return alone


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if isinstance(line[1], ValueError) or any(map(str.strip, line[1])))


def cells_of(lines: Iterable[Line]) -> list[Cells]:
    return [() if isinstance(cells, ValueError) else cells for _, cells in lines]


def table_rows(name: str, lines: Iterable[Line], settings: FileConfig, has_semicolons: bool = False) -> Iterator[Found]:
    lines = filled(lines)
    if not (head := list(islice(lines, _SAMPLED_ROWS))):
        return
    sample = cells_of(head)
    if (index := find_header(sample, settings)) is None:
        first = reprlib.repr(max(map(list, sample[:5]), key=len))
        raise UserError(
            f"{name}: no header names a 'text' or a 'score'. It starts with {first}. Name the column with "
            "data.columns.text or data.columns.score, or for a file of texts alone set data.text_per=line and "
            "data.format=text."
        )
    if index:
        note(f"{name}: what stands above the header in line {head[index][0]} is taken for a title.")
    header = sample[index]
    keys = _keys(name, header)
    needed = _needed(keys, settings)
    with_commas = list(_comma_columns(keys, sample[index + 1 :], settings, has_semicolons))
    for number, cells in chain(head[index + 1 :], lines):
        if cells == header:
            note(f"{name}, line {number}: the header stands here again, and is passed over.")
            continue
        try:
            if isinstance(cells, ValueError):
                raise cells
            row = dict(zip(keys, cells if len(cells) == len(keys) else _fitted(cells, keys, needed), strict=True))
            for key in with_commas:
                row[key] = _with_point(row[key], is_settled=settings.decimal == "comma")
        except ValueError as error:
            yield number, error
        else:
            # A column without a name is mostly a delimiter at the end of each line.
            yield number, {key: cell for (key, cell), own in zip(row.items(), header, strict=True) if own or cell}


def _keys(name: str, header: Cells) -> list[str]:
    keys: dict[str, None] = {}
    for number, cell in enumerate(header, start=1):
        key = cell.strip().lower() or f"column {number}"
        if key in keys and (key in ONLY_ONCE or compact(key) in MAIN_COLUMNS):
            raise UserError(f"{name}: the column '{key}' is given twice.")
        keys[f"{key} (column {number})" if key in keys else key] = None
    return list(keys)


def _needed(keys: Sequence[str], settings: FileConfig) -> int:
    """Some programs leave out the empty cells at a row's end. A row that ends before this many is broken."""
    wanted = {"label", *LABEL_FLAGS, *MAIN_COLUMNS, *(compact(name or "") for name in settings.columns.values())}
    return max(number for number, key in enumerate(keys, start=1) if compact(key) in wanted)


def _fitted(cells: Cells, keys: Sequence[str], needed: int) -> Cells:
    if len(cells) < needed or any(map(str.strip, cells[len(keys) :])):
        raise ValueError(
            f"it has {len(cells)} cells, and the header {len(keys)}. "
            "A cell that holds the delimiter or a line break needs double quotes around it"
        )
    return [*cells, *[""] * len(keys)][: len(keys)]


def _comma_columns(
    keys: Sequence[str], sample: Sequence[Cells], settings: FileConfig, has_semicolons: bool
) -> Iterator[str]:
    """Columns of numbers where a comma cannot part thousands, or where semicolons made room for it."""
    names = {
        "id",
        "document",
        "text",
        *(compact(settings.columns.get(role) or "") for role in ("id", "document", "text")),
    }
    for index, key in enumerate(keys if settings.decimal != "point" else ()):
        cells = [cell for row in sample if index < len(row) and (cell := row[index].strip())]
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
        if compact(key) in names or 2 * len(numbers) <= sum(cell.lower() not in NO_VALUE for cell in cells):
            continue
        marks = {_last_mark(cell) for cell in numbers if not _EITHER_WAY.fullmatch(cell)}
        has_commas = any("," in cell for cell in numbers)
        if settings.decimal == "comma" or "," in marks or (has_semicolons and has_commas and "." not in marks):
            yield key


def _last_mark(number: str) -> str | None:
    """One that stands twice parts thousands."""
    mark = next((char for char in reversed(number) if char in ".,"), None)
    return mark if mark and number.count(mark) == 1 else None


def _with_point(cell: str, is_settled: bool) -> str:
    if not _NUMBER.fullmatch(number := cell.strip()):
        return cell
    if _last_mark(number) == ",":
        return number.replace(".", "").replace(",", ".")
    if "." in number and _EITHER_WAY.fullmatch(number):
        if not is_settled:
            raise ValueError(f"beside decimal commas, {number} could be thousands. If it is, set data.decimal=comma")
        return number.replace(".", "")
    return cell
