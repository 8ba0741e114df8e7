"""Detects a file's format from its content and suffix, and opens it with the matching parser."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO, TextIO

from stealthrl.config import FileConfig
from stealthrl.data.formats.delimited import delimited_sheet, looks_like_a_table
from stealthrl.data.formats.json_text import json_sheet
from stealthrl.data.formats.plain_text import TEXT_SUFFIXES, folder_sheet, text_sheet
from stealthrl.data.formats.streams import Sheet, as_text, opened, start_of, starts_with, suffix_of
from stealthrl.errors import UserError
from stealthrl.paths import locate

_HUB_SET = re.compile(r"hf:(?P<path>[^:@]+)(:(?P<subset>[^:@]+))?(@(?P<split>[^:@]+))?")
_SIGNATURES = {"parquet": b"PAR1", "workbook": b"PK\x03\x04"}
_JSON_LINES = (".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\[\s*)?\{|\s*\[\s*"')


def hub_set(name: str) -> dict[str, str] | None:
    """Parses `hf:NAME:SUBSET@SPLIT` into path, subset and split. None for other names, and for an existing file."""
    found = _HUB_SET.fullmatch(name)
    return found.groupdict() if found and not locate(name).exists() else None


def format_of(name: str, settings: FileConfig) -> str:
    """The format that `open_sheet` would read: hub, folder, parquet, workbook, json, table or text."""
    if hub_set(name):
        return "hub"
    if locate(name).is_dir():
        return "folder"
    with opened(name, locate(name)) as file:
        return _binary_format(file) or _text_format(as_text(name, file, settings.encoding), suffix_of(name), settings)


@contextmanager
def open_sheet(name: str, shown: str, settings: FileConfig) -> Iterator[Sheet]:
    """Opens a file, folder or Hugging Face data set as a stream of rows. Messages call a file `shown`."""
    if hub := hub_set(name):
        from stealthrl.data.formats.hub import hub_sheet

        yield hub_sheet(name, **hub)
    elif locate(name).is_dir():
        yield folder_sheet(name, locate(name), settings)
    else:
        with opened(shown, locate(name)) as file:
            binary = _binary_sheet(shown, file, locate(name).stat().st_size, settings)
            with nullcontext(binary) if binary else _text_sheet(shown, file, settings) as sheet:
                yield sheet


def _binary_format(file: BinaryIO) -> str | None:
    return next((kind for kind, signature in _SIGNATURES.items() if starts_with(file, signature)), None)


def _binary_sheet(name: str, file: BinaryIO, packed_bytes: int, settings: FileConfig) -> Sheet | None:
    if (kind := _binary_format(file)) == "parquet":
        from stealthrl.data.formats.columnar import parquet_sheet

        return parquet_sheet(name, file, packed_bytes)
    if kind == "workbook":
        from stealthrl.data.formats.workbook import workbook_sheet

        return workbook_sheet(name, file, packed_bytes, settings)
    return None


@contextmanager
def _text_sheet(name: str, raw: BinaryIO, settings: FileConfig) -> Iterator[Sheet]:
    file, suffix = as_text(name, raw, settings.encoding), suffix_of(name)
    kind = _text_format(file, suffix, settings)
    try:
        if kind == "json":
            yield json_sheet(name, file, settings, is_named_lines=suffix in _JSON_LINES)
        else:
            yield (delimited_sheet if kind == "table" else text_sheet)(name, file, settings)
    except UserError as error:
        if kind not in ("text", settings.format) and suffix in TEXT_SUFFIXES:
            raise UserError(f"{error} If the file is plain text, set data.format=text.") from None
        raise


def _text_format(file: TextIO, suffix: str, settings: FileConfig) -> str:
    if settings.format != "auto":
        return settings.format
    start = start_of(file)
    if suffix in (".json", *_JSON_LINES) or _JSON_START.match(start):
        return "json"
    is_table = suffix in (".csv", ".tsv") or (suffix != ".md" and looks_like_a_table(start, settings))
    return "table" if is_table else "text"
