"""A workbook holds the value of merged cells in the first alone, though it stands for each of their rows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

from openpyxl.utils import column_index_from_string

from stealthrl.data.formats.tables import Line

Merges = Mapping[int, Mapping[int, int]]  # Each one's last row, by its first row and its column.

_MERGE = re.compile(rb'<(?:\w+:)?mergeCell\s+ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')


def merges_in(sheet_xml: BinaryIO) -> Merges:
    """openpyxl tells them only of a sheet that it holds whole."""
    merges: dict[int, dict[int, int]] = defaultdict(dict)
    tail = b""
    while piece := sheet_xml.read(2**20):
        for letters, first, last in _MERGE.findall(tail + piece):
            merges[int(first)][column_index_from_string(letters.decode()) - 1] = int(last)
        tail = piece[-200:]
    return merges


def filled_down(lines: Iterable[Line], merges: Merges, header_line: int) -> Iterator[Line]:
    """Takes lines that are not blank, so a row that is merged all across stays one row."""
    reaching: dict[int, tuple[str, int]] = {}  # By column: a value, and the last row that has it.
    for number, cells in lines:
        if not isinstance(cells, ValueError) and number > header_line:
            begun = merges.get(number, {})
            reaching |= {column: (cells[column], last) for column, last in begun.items() if column < len(cells)}
            above = {column: value for column, (value, last) in reaching.items() if number <= last}
            cells = [cell or above.get(column, "") for column, cell in enumerate(cells)]
        yield number, cells
