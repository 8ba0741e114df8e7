"""Tells a file's format, by what it holds before what it is called."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stealthrl.config.data import FileConfig
from stealthrl.data.formats.delimited import delimited_sheet, looks_like_a_table
from stealthrl.data.formats.json_text import json_sheet
from stealthrl.data.formats.plain_text import folder_sheet, text_sheet
from stealthrl.data.formats.sheet import Sheet
from stealthrl.data.formats.streams import as_text, opened, start_of, starts_with
from stealthrl.errors import UserError
from stealthrl.luggage import locate

_HUB_SET = re.compile(r"hf:(?P<path>[^:@]+)(:(?P<subset>[^:@]+))?(@(?P<split>[^:@]+))?")
_JSON_START = re.compile(r'\s*(\[\s*)?\{|\s*\[\s*"')
_NOT_READ = {
    b"%PDF-": "a PDF. Save its text as plain text",
    b"{\\rtf": "rich text. Save it as plain text",
    b"\xd0\xcf\x11\xe0": "an old or a protected Office file. Save it as xlsx, CSV or plain text",
    **dict.fromkeys((b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"), "packed, and not by gzip. Unpack it"),
}


def hub_set(name: str) -> dict[str, str] | None:
    found = _HUB_SET.fullmatch(name)
    return found.groupdict() if found and not locate(name).exists() else None


@contextmanager
def open_sheet(name: str, shown: str, settings: FileConfig) -> Iterator[Sheet]:
    if hub := hub_set(name):
        from stealthrl.data.formats.columnar import hub_sheet

        yield hub_sheet(name, **hub)
    elif locate(name).is_dir():
        yield folder_sheet(name, locate(name), settings)
    else:
        with opened(shown, locate(name)) as file:
            yield _binary_sheet(shown, file, settings) or _text_sheet(shown, file, settings)


def _binary_sheet(name: str, file: BinaryIO, settings: FileConfig) -> Sheet | None:
    if starts_with(file, b"PAR1"):
        from stealthrl.data.formats.columnar import parquet_sheet

        return parquet_sheet(name, file)
    if starts_with(file, b"PK\x03\x04"):
        from stealthrl.data.formats.workbook import workbook_sheet

        return workbook_sheet(name, file, settings)
    if kind := next((kind for signature, kind in _NOT_READ.items() if starts_with(file, signature)), None):
        raise UserError(f"{name} is {kind}.")
    return None


def _text_sheet(name: str, raw: BinaryIO, settings: FileConfig) -> Sheet:
    file, kind = as_text(name, raw, settings.encoding), settings.format
    start, suffix = start_of(file), Path(name.lower().removesuffix(".gz")).suffix
    is_named_lines = suffix in (".jsonl", ".ndjson")
    if kind == "json" or (kind == "auto" and (is_named_lines or suffix == ".json" or _JSON_START.match(start))):
        return json_sheet(name, file, settings, is_named_lines)
    may_be_table = kind == "auto" and suffix != ".md"
    if kind == "table" or (may_be_table and (suffix in (".csv", ".tsv") or looks_like_a_table(start, settings))):
        return delimited_sheet(name, file, settings)
    return text_sheet(name, file, settings)
