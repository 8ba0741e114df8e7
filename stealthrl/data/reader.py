"""Reads JSON Lines into records. A bad row ends the command, named by file and line."""

import io
import json
import reprlib
import unicodedata
from pathlib import Path
from typing import Any, Literal

from stealthrl.errors import UserError
from stealthrl.files import read_text
from stealthrl.records import Record

SAMPLE = str(Path(__file__).with_name("sample.jsonl"))
MAX_FILE_BYTES = 4 * 2**30
MAX_TEXT_CHARACTERS = 1_000_000

_LABELS: dict[str, Literal["human", "ai"]] = {"human": "human", "ai": "ai"}


def read_records(name: str, encoding: str | None = None) -> list[Record]:
    records = []
    # Not `splitlines`, which also breaks at separators that JSON allows inside a string.
    lines = io.StringIO(read_text(name, MAX_FILE_BYTES, encoding), newline=None)
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            records.append(_record(json.loads(line, object_pairs_hook=_by_plain_name), name, number))
        except json.JSONDecodeError as error:
            raise UserError(f"{name}, line {number}: expected one JSON object a line ({error.msg}).") from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{name}, line {number}: {error}.") from None
    if not records:
        raise UserError(f"{name} is empty.")
    return records


def _by_plain_name(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if name in row and name in ("id", "text", "label", "group"):
            raise ValueError(f"'{name}' is given twice")
        row[name] = value
    return row


def _record(row: Any, file: str, line: int) -> Record:
    if not isinstance(row, dict):
        raise ValueError("expected one JSON object a line")
    if "text" not in row:
        raise ValueError(f"no 'text' among the keys {reprlib.repr(list(row))}")
    text = row["text"]
    if not isinstance(text, str):
        raise ValueError(f"'text' must be a string, not {reprlib.repr(text)}")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"the text is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    label = _word(row, "label", "'human' or 'ai' (0 and 1 mean opposite things in different data sets)")
    if label is not None and label not in _LABELS:
        raise ValueError(f"'label' must be 'human' or 'ai', not {reprlib.repr(label)}")
    group = _word(row, "group", "a name such as 'esl' or 'native'")
    identifier = str(line if row.get("id") in (None, "") else row["id"])
    try:
        f"{identifier}{text}{group}".encode()
    except UnicodeEncodeError:
        raise ValueError("a string holds half of a surrogate pair, so it was cut inside a character") from None
    text = unicodedata.normalize("NFC", text)  # Some systems save an accent apart from its letter.
    return Record(identifier, text, _LABELS[label] if label else None, group, origin=f"{file}, line {line}")


def _word(row: dict[str, Any], key: str, expected: str) -> str | None:
    value = row.get(key)
    if value is None:
        return None
    if not isinstance(value, str):
        raise ValueError(f"'{key}' must be {expected}, not {reprlib.repr(value)}")
    return value.strip().lower() or None
