"""Turns the cells of a CSV file or a workbook into rows: finds the header, and converts decimal commas."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from stealthrl.config import FileConfig
from stealthrl.config.data import Role
from stealthrl.data.cells import NO_VALUE
from stealthrl.data.formats.streams import Found
from stealthrl.data.names import LABEL_FLAGS, MAIN_COLUMNS, ONLY_ONCE, OTHER_COLUMNS, compact
from stealthrl.errors import UserError
from stealthrl.limits import MAX_ROW_CHARACTERS, check_blank_lines
from stealthrl.messages import counted, warn
from stealthrl.text import count_words

Cells = Sequence[str]
Line = tuple[int, Cells | ValueError]

HEADER_WITHIN = 50

_SAMPLED_ROWS = 1000
_CELL_BYTES = 64
_MAX_NAME_CHARACTERS = 5000  # Survey tools name a column after its whole question.
_EMPTY = {"NA", "N/A", "#N/A", "NULL"}  # As R, Excel and databases export an empty cell.
_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#N/A", "#ERROR!"}
_PLACEHOLDERS = _EMPTY | _ERRORS
_NUMBER = re.compile(r"[-+\u2212]?[\d.,\xa0\u202f]*\d([eE][-+]?\d+)?\s?%?")
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(,\d{3})+")
_AMBIGUOUS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a fraction or thousands.


class StoredNumber(str):
    """The text of a workbook's numeric cell. Its point is always a decimal point, even among decimal commas."""


def main_names(settings: FileConfig) -> set[str]:
    return MAIN_COLUMNS | {compact(name) for name in settings.columns.values() if name}


def known_names(cells: Cells, settings: FileConfig) -> int:
    """Counts the known column names among the cells. It is 0 unless one names a text or score column."""
    names, main = {compact(cell) for cell in cells if len(cell) < _MAX_NAME_CHARACTERS}, main_names(settings)
    return len(names & (main | OTHER_COLUMNS)) if names & main else 0


def find_header(head: Sequence[Cells], settings: FileConfig) -> int | None:
    """Finds the index of the header among a table's first rows, if there is one.

    A title or a data row may hold a column's name too, so the row with most known names wins, and else the first
    that is wider than those above it.
    """
    ranks, widest = dict[int, int](), 0
    for index, cells in enumerate(head[:HEADER_WITHIN]):
        words = [word for cell in cells if (word := cell.strip())]
        if len(words) == 2 and words[0].endswith(":") and not words[1].endswith(":"):  # As in "Content: essays".
            continue
        is_below_a_header = bool(ranks) and len(words) <= widest and any(map(_is_a_value, words))
        if not is_below_a_header and (known := known_names(words, settings)):
            # pandas and R leave the column of row numbers without a name.
            is_numbered = index > 0 and _is_blank_above_a_number(head[index - 1], cells)
            if OTHER_COLUMNS & set(map(compact, words)):
                ranks[index] = known + 1
            elif len(words) - is_numbered > widest or len(words) == widest == 1:
                ranks[index] = min(len(words), 2)
        widest = max(widest, len(words))
    return max(ranks, key=ranks.__getitem__, default=None)


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    blank = 0
    for total, line in enumerate(lines, start=1):
        if isinstance(line[1], ValueError) or any(map(str.strip, line[1])):
            yield line
        else:
            check_blank_lines(blank := blank + 1, total)


def first_lines(lines: Iterable[Line], count: int) -> list[Line]:
    """Takes `count` lines, or fewer if together they are as large as one row may be."""
    head, size = [], 0
    for line in islice(lines, count):
        head.append(line)
        size += 0 if isinstance(line[1], ValueError) else sum(len(cell) + _CELL_BYTES for cell in line[1])
        if size > MAX_ROW_CHARACTERS:
            break
    return head


def cells_of(lines: Iterable[Line]) -> list[Cells]:
    return [() if isinstance(cells, ValueError) else cells for _, cells in lines]


def table_rows(
    name: str, lines: Iterable[Line], settings: FileConfig, has_semicolons: bool = False, is_grid: bool = False
) -> Iterator[Found]:
    """Yields the rows below a table's header, keyed by column name, with an error in place of each bad one.

    A cell beyond the header suggests a stray delimiter, except in a workbook (`is_grid`), where it adds a column.
    """
    lines = filled(lines)
    if not (head := first_lines(lines, _SAMPLED_ROWS)):
        return
    sample = cells_of(head)
    if (index := find_header(sample, settings)) is None:
        first = reprlib.repr(max(map(list, sample[:5]), key=len))
        raise UserError(
            f"{name}: no header names a 'text' or a 'score'. It starts with {first}. Remove what is above the "
            "header, or name the column with data.columns.text or data.columns.score. For a file of texts alone, "
            "set data.format=text and data.text_per=line."
        )
    if index:
        warn(f"{name}: what is above the header in line {head[index][0]} is skipped as a title.")
    header = sample[index]
    keys = _keys(name, header)
    spelt = [cell if cell.strip().lower() == key else key for key, cell in zip(keys, header, strict=True)]
    needed = _needed(keys, settings)
    with_commas = list(_comma_columns(keys, sample[index + 1 :], settings, has_semicolons))
    texts = [key for key in keys if compact(key) in MAIN_COLUMNS - {"score"} or is_named(key, "text", settings)]
    with_points = [key for key in keys if settings.decimal == "point" and _may_hold_numbers(key, settings)]
    has_warned = False
    for number, cells in chain(head[index + 1 :], lines):
        if cells == header:
            warn(f"{name}, line {number}: the header is repeated here, and is skipped.")
            continue
        try:
            if isinstance(cells, ValueError):
                raise cells
            beside = {}
            if is_grid:  # Its rows end at their last value.
                beyond = enumerate(cells[len(keys) :], start=len(keys) + 1)
                beside = {f"column {column}": cell for column, cell in beyond if cell}
                cells = [*cells[: len(keys)], *[""] * (len(keys) - len(cells))]
            row = dict(zip(keys, cells if len(cells) == len(keys) else _fitted(cells, keys, needed), strict=True))
            if not _PLACEHOLDERS.isdisjoint(cells) and (word := _clear(row, texts)) and not has_warned:
                has_warned = True
                warn(f"{name}, line {number}: here and below, {word} is read as an empty cell.")
            for key in with_commas:
                row[key] = _with_point(row[key], is_certain=settings.decimal == "comma")
            row |= {key: row[key].replace(",", "") for key in with_points if _THOUSANDS.fullmatch(row[key].strip())}
        except ValueError as error:
            yield number, error
        else:
            # Empty cells without a column name usually come from a delimiter at the end of each line.
            named = {key: cell for key, cell, own in zip(spelt, row.values(), header, strict=True) if own or cell}
            yield number, named | beside if beside else named


def is_named(key: str, role: Role, settings: FileConfig) -> bool:
    return compact(key) in (role, compact(settings.columns.get(role) or role))


def _may_hold_numbers(key: str, settings: FileConfig) -> bool:
    names: tuple[Role, ...] = ("id", "document", "text")
    return not any(is_named(key, role, settings) for role in names)


def _is_a_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or cell.endswith(".") or count_words(cell[:_MAX_NAME_CHARACTERS]) > 5


def _is_blank_above_a_number(above: Cells, cells: Cells) -> bool:
    return bool(above and cells) and not above[0].strip() and cells[0].isdigit()


def _clear(row: dict[str, str], texts: Sequence[str]) -> str | None:
    """Empties placeholders such as NA and returns the first. Raises if a text is a spreadsheet error such as #REF!."""
    if lost := next((row[key] for key in texts if row[key] in _ERRORS), None):
        raise ValueError(f"its text is the spreadsheet error {lost}")
    cleared = {key: cell for key, cell in row.items() if cell in _EMPTY and key not in texts}
    row.update(dict.fromkeys(cleared, ""))
    return next(iter(cleared.values()), None)


def _keys(name: str, header: Cells) -> list[str]:
    keys: dict[str, None] = {}
    for number, cell in enumerate(header, start=1):
        key = cell.strip().lower() or f"column {number}"
        if key in keys and (key in ONLY_ONCE or compact(key) in MAIN_COLUMNS):
            raise UserError(f"{name}: the column '{key}' is given twice.")
        keys[f"{key} (column {number})" if key in keys else key] = None
    return list(keys)


def _needed(keys: Sequence[str], settings: FileConfig) -> int:
    """The fewest cells that reach a row's text, score and label. Some programs leave out trailing empty cells."""
    wanted = {"label", *LABEL_FLAGS, *main_names(settings)}
    return max(number for number, key in enumerate(keys, start=1) if compact(key) in wanted)


def _fitted(cells: Cells, keys: Sequence[str], needed: int) -> Cells:
    if len(cells) < needed or any(map(str.strip, cells[len(keys) :])):
        advice = "A cell that holds the delimiter or a line break needs double quotes around it"
        if cells[0].isdigit() and len(cells) == len(keys) + 1:
            advice += ", and row names need a header, as from R's col.names=NA"
        raise ValueError(f"it has {counted(len(cells), 'cell')}, and the header {len(keys)}. {advice}")
    return [*cells, *[""] * len(keys)][: len(keys)]


def _comma_columns(keys: list[str], sample: list[Cells], settings: FileConfig, has_semicolons: bool) -> Iterator[str]:
    """Yields the numeric columns that have decimal commas, going by their values or by semicolons as delimiter."""
    for index, key in enumerate(keys if settings.decimal != "point" else ()):
        cells = [cell for row in sample if index < len(row) and (cell := row[index].strip())]
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
        if not _may_hold_numbers(key, settings):
            continue
        if 2 * len(numbers) <= sum(cell.lower() not in NO_VALUE for cell in cells):
            continue
        marks = {_last_mark(cell) for cell in numbers if not _AMBIGUOUS.fullmatch(cell)}
        has_commas = any("," in cell for cell in numbers)
        if settings.decimal == "comma" or "," in marks or (has_semicolons and has_commas and "." not in marks):
            yield key


def _last_mark(number: str) -> str | None:
    """A number's last point or comma, or None if that mark occurs twice and so separates thousands."""
    mark = next((char for char in reversed(number) if char in ".,"), None)
    return mark if mark and number.count(mark) == 1 else None


def _with_point(cell: str, is_certain: bool) -> str:
    if isinstance(cell, StoredNumber) or not _NUMBER.fullmatch(number := cell.strip()):
        return cell
    if _last_mark(number) == ",":
        return "".join(number.split()).replace(".", "").replace(",", ".")
    if "." in number and _AMBIGUOUS.fullmatch(number):
        if not is_certain:
            raise ValueError(f"beside decimal commas, {number} could be thousands. If it is, set data.decimal=comma")
        return number.replace(".", "")
    return cell
