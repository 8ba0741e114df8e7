"""Finds the rows of a CSV file that two stray quotation marks have joined into one cell.

Such a cell is valid CSV, so only its content tells: its lines end and begin as the table's rows do.
"""

import re
from itertools import pairwise

from stealthrl.data.cells import flag
from stealthrl.data.formats.tables import Cells
from stealthrl.data.names import LABEL_WORDS, compact

_SAMPLED_LINES = 50
_LONGEST_VALUE = 60
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?%?", re.IGNORECASE)
_CODE = re.compile(r"(?=.*\d)[\w./@:-]*\w")
_NAME = re.compile(r"[\w.'-]+( [\w.'-]+){0,2}")


def seems_to_join_rows(cells: Cells, delimiter: str, is_padded: bool) -> bool:
    """Whether at least half of the line breaks in one of a row's cells look like the ends of rows."""
    for index, cell in enumerate(cells):
        if "\n" in cell and cell.count(delimiter) >= len(cells) - 1 > 0:
            cell = cell.replace(f"{delimiter} ", delimiter) if is_padded else cell
            # An indent is no delimiter.
            lines = [line.lstrip() for line in cell.split("\n", _SAMPLED_LINES)[:_SAMPLED_LINES] if line.strip()]
            has_exact_width = sum(line.count(delimiter) for line in lines) == (len(lines) - 1) * (len(cells) - 1)
            before, after = cells[:index], cells[index + 1 :]
            ends = [_ends_a_row(*pair, before, after, delimiter, has_exact_width) for pair in pairwise(lines)]
            if 2 * sum(ends) >= len(ends) > 0:
                return True
    return False


def _ends_a_row(upper: str, lower: str, before: Cells, after: Cells, delimiter: str, has_exact_width: bool) -> bool:
    """Whether the upper line ends with values like those `after` the cell, and the lower starts like those `before`."""
    _, *tail = upper.rsplit(delimiter, len(after))
    *head, rest = lower.split(delimiter, len(before))
    if (len(tail), len(head)) != (len(after), len(before)):
        return False
    if head and rest.startswith(" ") and compact(head[-1]) not in LABEL_WORDS:  # As after "However,".
        return False
    if delimiter == "\t" and has_exact_width and all([*tail, *head]):  # Prose has tabs only as indents.
        return True
    kinds = [_kinds(*pair) for pair in zip([*after, *before], [*tail, *head], strict=True) if pair[1]]
    alike = [own == found for own, found in kinds if own and (own != "name" or has_exact_width)]
    return 2 * sum(alike) >= len(alike) > 0


def _kinds(own: str, found: str) -> tuple[str | None, str | None]:
    """The kinds of the row's own value and of a line's. Beside an empty cell, only a label tells."""
    kind = _kind(found)
    return kind if not own and kind == "label" else _kind(own), kind


def _kind(value: str) -> str | None:
    """The kind of a short value. None for prose, which also has a space after each comma."""
    if len(value) > _LONGEST_VALUE or value.startswith(" "):
        return None
    if _NUMBER.fullmatch(value := value.strip()):
        return "number"
    if (compact(value) in LABEL_WORDS and value[-1].isalpha()) or flag(value.lower()) is not None:
        return "label"
    if _CODE.fullmatch(value):
        return "code"
    return "name" if _NAME.fullmatch(value) and not value.endswith(".") else None
