"""Reads rows from JSON Lines, a JSON list, or one JSON object that holds them all."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TextIO

from stealthrl.config import FileConfig
from stealthrl.data.formats.streams import Found, Sheet, lines_of, start_of
from stealthrl.data.formats.tables import main_names
from stealthrl.data.names import ONLY_ONCE, compact
from stealthrl.data.public_sets import fast_detectgpt_rows
from stealthrl.errors import UserError
from stealthrl.limits import LONG_ROW, MAX_JSON_SEPARATORS, MAX_NESTING, MAX_ROW_CHARACTERS
from stealthrl.messages import counted, warn
from stealthrl.records import Row

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_TOO_DEEP = f"it is nested over the limit of {MAX_NESTING} levels"
_MANY_VALUES = f"the row is over the limit of {MAX_JSON_SEPARATORS:,} values"


def json_sheet(name: str, file: TextIO, settings: FileConfig, is_named_lines: bool) -> Sheet:
    first = start_of(file).lstrip().partition("\n")[0].rstrip()
    if first.startswith("["):
        return Sheet("a JSON list", _Scanner(name, file).rows())
    by_line = first.endswith("}") or (is_named_lines and first != "{")
    rows = json_lines(lines_of(name, file)) if by_line else _Scanner(name, file).rows()
    head = list(islice(rows, 2))
    whole = head[0][1] if len(head) == 1 else None
    if isinstance(whole, dict) and (inside := _unwrapped(name, whole, settings)) is not None:
        return Sheet("JSON", ((number, _as_row(row)) for number, row in enumerate(inside, start=1)), "row")
    return Sheet("JSON Lines", chain(head, rows), ids_are_lines=first != "{")


def json_lines(lines: Iterable[str]) -> Iterator[Found]:
    """Parses JSON Lines, yielding each line's number with its object or its error. Blank lines are skipped."""
    for number, line in enumerate(lines, start=1):
        if line := line.strip():
            yield number, _parsed(line)


def _parsed(line: str) -> Row | ValueError:
    if _has_too_many_values(line):
        return ValueError(_MANY_VALUES)
    try:
        row = _DECODER.decode(line)
    except json.JSONDecodeError as error:
        return ValueError(f"expected one JSON object a line ({error.msg})")
    except RecursionError:
        return ValueError(_TOO_DEEP)
    except ValueError as error:
        return error
    return (_fault(row, line) or row) if isinstance(row, dict) else ValueError("expected one JSON object a line")


class _Scanner:
    """Streams the values of a JSON list, or of concatenated JSON, each with the line where it starts."""

    def __init__(self, name: str, file: TextIO) -> None:
        self._name, self._file = name, file
        self._buffer, self._at, self._line = "", 0, 1

    def rows(self) -> Iterator[Found]:
        in_list = False
        while mark := self._next_mark():
            if mark == ("]" if in_list else "["):
                in_list, self._at = not in_list, self._at + 1
            else:
                yield self._line, self._value()
        if in_list:
            raise self._error("the list has no end, so the file was cut short")

    def _next_mark(self) -> str:
        while True:
            if gap := _BETWEEN_VALUES.match(self._buffer, self._at):
                self._advance(gap.end())
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _value(self) -> Row | ValueError:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                may_continue = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - len("-Infinity ")
                if not (may_continue and self._read_more()):
                    self._advance(error.pos)
                    raise self._error(f"this is not JSON ({error.msg})") from None
            except (ValueError, RecursionError) as error:
                raise self._error(_TOO_DEEP if isinstance(error, RecursionError) else str(error)) from None
            else:
                fault = _fault(value, self._buffer[self._at : end])
                self._advance(end)
                return fault or _as_row(value)

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        advice = "If it holds many texts, save them as a list or as JSON Lines"
        if (held := len(self._buffer) - self._at) >= MAX_ROW_CHARACTERS:
            raise self._error(f"{LONG_ROW}. {advice}")
        if more := self._file.read(max(held, 2**20)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        if _has_too_many_values(self._buffer):
            raise self._error(f"{_MANY_VALUES}. {advice}")
        return bool(more)

    def _error(self, problem: str) -> UserError:
        return UserError(f"{self._name}, line {self._line}: {problem}.")


def _unwrapped(name: str, whole: Row, settings: FileConfig) -> Iterable[Any] | None:
    """Extracts the rows from a file that is one JSON object, as pandas saves tables. None if it is itself a row."""
    if (pairs := fast_detectgpt_rows(name, whole)) is not None:
        return pairs
    names = main_names(settings)
    main = [value for key, value in whole.items() if compact(key) in names]
    if not whole or any(not isinstance(value, list | dict) for value in main) or "human_answers" in whole:
        return None
    if isinstance(whole.get("columns"), list) and _holds(whole.get("data"), list):  # pandas' "split".
        rows: Iterable[Row] = _of_columns(name, whole["columns"], whole["data"])
        return _with_index(rows, whole["index"]) if isinstance(whole.get("index"), list) else rows
    if len(whole) == 1 and isinstance(only := next(iter(whole.values())), list):
        return only
    if main and all(isinstance(value, list) for value in whole.values()):
        if len(set(map(len, whole.values()))) > 1:
            raise UserError(f"{name}: its lists differ in length, so they do not make rows.")
        return _of_columns(name, list(whole), zip(*whole.values(), strict=True))
    if all(isinstance(value, dict) for value in whole.values()):
        if not main:
            return ({"id": key} | row for key, row in whole.items())
        indexes = dict.fromkeys(index for column in whole.values() for index in column)  # pandas' default.
        rows = ({key: column.get(index) for key, column in whole.items()} for index in indexes)
        return _with_index(rows, list(indexes))
    lists = {key: value for key, value in whole.items() if _holds(value, dict)}
    if len(lists) > 1:
        raise UserError(f"{name} holds several lists of rows: {', '.join(lists)}. Save each as a file of its own.")
    if lists and any(isinstance(value, str) for value in whole.values()):
        warn(f"{name}: the rows are taken from its list '{next(iter(lists))}', and its other keys are ignored.")
    return next(iter(lists.values()), None)


def _with_index(rows: Iterable[Row], index: Sequence[Any]) -> Iterator[Row]:
    """Adds a pandas index to the rows: names as `id`, and numbers, which may be left from a filter, as `index`."""
    names = list(map(str, index))
    is_count = names == list(map(str, range(len(names))))
    key = "index" if all(map(str.isdigit, names)) else "id"
    for number, row in enumerate(rows):
        is_needless = is_count or number >= len(names) or key in map(compact, row)
        yield row if is_needless else {key: names[number]} | row


def _holds(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def _of_columns(name: str, columns: list[Any], rows: Iterable[Any]) -> Iterator[Row]:
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, list | tuple) or len(row) != len(columns):
            raise UserError(f"{name}, row {number}: expected {counted(len(columns), 'value')}, one for each column.")
        yield dict(zip(map(str, columns), row, strict=True))


def _as_row(value: Any) -> Row | ValueError:
    if isinstance(value, str):
        return {"text": value}
    return value if isinstance(value, dict) else ValueError("expected a JSON object, or a text")


def _has_too_many_values(written: str) -> bool:
    return len(written) > MAX_JSON_SEPARATORS and sum(map(written.count, ",[{")) > MAX_JSON_SEPARATORS


def _fault(value: Any, written: str) -> ValueError | None:
    """The error for too deep nesting or a lone surrogate, if any. Cheap checks on the JSON text come first."""
    if written.count("[") + written.count("{") > MAX_NESTING and _is_deep(value):
        return ValueError(_TOO_DEEP)
    try:
        if "\\ud" in written or "\\uD" in written:
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return ValueError("a string holds half of a surrogate pair, so it was cut inside a character")
    return None


def _is_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        inside = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = list(chain.from_iterable(inside))
    return any(isinstance(each, dict | list) for each in level)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Row:
    if len(found := dict(pairs)) < len(pairs):
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1 and key.strip().lower() in ONLY_ONCE:
                raise ValueError(f"'{key}' is given twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
