"""Reads JSON Lines into records. A bad row ends the command, named by file and line."""

import json
import math
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from stealthrl.errors import UserError
from stealthrl.files import read_text
from stealthrl.records import Record

SAMPLE = str(Path(__file__).with_name("sample.jsonl"))
HELD_BACK = str(Path(__file__).with_name("held_back.jsonl"))
MAX_FILE_BYTES = 4 * 2**30
MAX_TEXT_CHARACTERS = 1_000_000

Row = Mapping[str, Any]
Parsed = TypeVar("Parsed")

_LABELS: dict[str, Literal["human", "ai"]] = {"human": "human", "ai": "ai"}
_MEANINGFUL = {
    "id",
    "text",
    "label",
    "group",
    "document",
    "domain",
    "method",
    "detector",
    "score",
    "faithful",
    "strict",
}
# Not `splitlines`, which also breaks at separators that JSON allows inside a string.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")


def read_records(name: str, encoding: str | None = None) -> list[Record]:
    return list(parse_rows(name, encoding, partial(_record, name)))


def parse_rows(name: str, encoding: str | None, parse: Callable[[Row, int], Parsed]) -> Iterator[Parsed]:
    """`parse` gets each row, with its keys in lower case, and its line. It raises ValueError for a bad one."""
    decoder, is_empty = json.JSONDecoder(object_pairs_hook=_by_plain_name), True
    for number, match in enumerate(_LINE.finditer(read_text(name, MAX_FILE_BYTES, encoding)), start=1):
        if not (line := match[0].strip()):
            continue
        try:
            if not isinstance(row := decoder.decode(line), dict):
                raise ValueError("expected one JSON object a line")
            if "\\ud" in line or "\\uD" in line:
                json.dumps(row, ensure_ascii=False).encode()
            parsed = parse(row, number)
        except json.JSONDecodeError as error:
            raise UserError(f"{name}, line {number}: expected one JSON object a line ({error.msg}).") from None
        except UnicodeEncodeError:
            trouble = "a string holds half of a surrogate pair, so it was cut inside a character"
            raise UserError(f"{name}, line {number}: {trouble}.") from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{name}, line {number}: {error}.") from None
        is_empty = False
        yield parsed
    if is_empty:
        raise UserError(f"{name} is empty.")


def cell_text(value: Any) -> str | None:
    """A name, such as an id or a domain, however it was typed."""
    return None if _is_missing(value) else unicodedata.normalize("NFC", str(value)).strip() or None


def label_of(row: Row) -> Literal["human", "ai"] | None:
    label = _word(row, "label", "'human' or 'ai' (0 and 1 mean opposite things in different data sets)")
    if label is not None and label not in _LABELS:
        raise ValueError(f"'label' must be 'human' or 'ai', not {reprlib.repr(label)}")
    return _LABELS[label] if label else None


def group_of(row: Row) -> str | None:
    return _word(row, "group", "a name such as 'esl' or 'native'")


def text_of(row: Row, key: str = "text") -> str:
    if key not in row:
        raise ValueError(f"no '{key}' among the keys {reprlib.repr(list(row))}")
    if not isinstance(text := row[key], str):
        raise ValueError(f"'{key}' must be a string, not {reprlib.repr(text)}")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"the text is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return unicodedata.normalize("NFC", text)  # Some systems save an accent apart from its letter.


def _by_plain_name(pairs: list[tuple[str, Any]]) -> Row:
    row: dict[str, Any] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if name in row and name in _MEANINGFUL:
            raise ValueError(f"'{name}' is given twice")
        row[name] = value
    return row


def _record(file: str, row: Row, line: int) -> Record:
    text, columns = text_of(row), {key: value for key, value in row.items() if key != "text"}
    identifier = cell_text(row.get("id")) or str(line)
    return Record(identifier, text, label_of(row), group_of(row), f"{file}, line {line}", columns)


def _is_missing(value: Any) -> bool:
    """pandas has NaN for an empty cell."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _word(row: Row, key: str, expected: str) -> str | None:
    value = row.get(key)
    if _is_missing(value):
        return None
    if not isinstance(value, str):
        raise ValueError(f"'{key}' must be {expected}, not {reprlib.repr(value)}")
    return value.strip().lower() or None
