"""Reads and normalises the values of a row. A bad value raises ValueError."""

import math
import re
import reprlib
import unicodedata
from collections.abc import Mapping
from typing import Any, cast

from stealthrl.config.data import Label
from stealthrl.limits import LONG_TEXT, MAX_TEXT_CHARACTERS
from stealthrl.records import Record

ReadOnlyRow = Mapping[str, Any]

ORIGINAL = "none"  # The method of a text that is not a rewrite.
NEEDS_LABEL = "it needs a 'label', 'human' or 'ai'. Name its column with data.columns.label, or set data.label"
NO_VALUE = {"na", "n/a", "null", "none"}  # As R, spreadsheets and databases export an empty cell.

_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "t"), True) | dict.fromkeys(("0", "false", "no", "n", "f"), False)
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def cell_text(value: Any) -> str | None:
    """A cell of any type, such as an id or a domain, as trimmed text. None if it is empty."""
    return None if _is_missing(value) else unicodedata.normalize("NFC", str(value)).strip() or None


def cell_key(value: Any) -> str | None:
    """A cell's text for comparing, with 1.0 as 1: pandas writes floats in a column that has an empty cell."""
    name = cell_text(value)
    return name and (whole[1] if (whole := _WHOLE_NUMBER.fullmatch(name)) else name)


def cell_word(value: Any) -> str | None:
    """A cell's key in lower case, for matching against known values."""
    word = cell_key(value)
    return word and word.lower()


def method_of(row: ReadOnlyRow) -> str:
    name = cell_text(row.get("method"))
    return ORIGINAL if name is None or name.lower() in NO_VALUE else name


def is_original(row: Record) -> bool:
    return method_of(row.columns) == ORIGINAL


def flag(word: str) -> bool | None:
    return _FLAGS.get(word)


def label_of(row: ReadOnlyRow) -> Label | None:
    label = _word(row, "label", "'human' or 'ai' (0 and 1 mean opposite things in different data sets)")
    if label not in (None, "human", "ai"):
        raise ValueError(f"'label' must be 'human' or 'ai', not {reprlib.repr(label)}")
    return cast("Label | None", label)


def group_of(row: ReadOnlyRow) -> str | None:
    return _word(row, "group", "a name such as 'esl' or 'native', or a value that data.groups explains")


def text_of(row: ReadOnlyRow, key: str = "text") -> str:
    if key not in row:
        raise ValueError(lacks(row, key))
    if not isinstance(text := row[key], str):
        raise ValueError(f"'{key}' must be a string, not {reprlib.repr(text)}")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(LONG_TEXT)
    return normalized(text)


def normalized(text: str) -> str:
    """A text as every format gives it. Detectors react to line ends, and to an accent saved apart from its letter."""
    return unicodedata.normalize("NFC", with_line_feeds(text))


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def lacks(row: ReadOnlyRow, key: str) -> str:
    keys = [own for own, value in row.items() if value is not None]
    return f"no '{key}' among the keys {reprlib.repr(keys)}. If it has another name, set data.columns.{key}"


def as_json(value: Any) -> Any:
    """Converts a value to what JSON can hold. NaN becomes None, and dates and bytes become strings."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, bytes):  # Some databases export their strings so.
        return value.decode(errors="backslashreplace")
    if isinstance(value, Mapping):
        return {str(key): as_json(each) for key, each in value.items()}
    return [as_json(each) for each in value] if isinstance(value, list | tuple) else str(value)


def _is_missing(value: Any) -> bool:
    """Whether a cell is empty, which pandas marks with NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _word(row: ReadOnlyRow, key: str, expected: str) -> str | None:
    value = row.get(key)
    if _is_missing(value):
        return None
    if not isinstance(value, str):
        raise ValueError(f"'{key}' must be {expected}, not {reprlib.repr(value)}")
    return value.strip().lower() or None
