"""Finds the `data` keys for each file, and names those that would have no effect."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from stealthrl.config import DataConfig, FileConfig
from stealthrl.data.formats.choice import format_of, hub_set
from stealthrl.errors import UserError
from stealthrl.messages import warn
from stealthrl.paths import MANIFEST, expand_home, locate

# The keys that only some formats take, with those formats and their name in messages.
_FORMAT_KEYS = {
    "encoding": ({"json", "table", "text", "folder"}, "text files"),
    "format": ({"json", "table", "text"}, "single text files"),
    "text_per": ({"text", "folder"}, "plain text, which data.format=text makes of any text file"),
    "sheet": ({"workbook"}, "xlsx workbooks"),
    "quotes": ({"table"}, "CSV and TSV"),
    "decimal": ({"table", "workbook"}, "CSV, TSV and xlsx"),
}
# What every format does anyway. Stored configs list these too.
_NEUTRAL = {*FileConfig().model_dump(include=set(_FORMAT_KEYS)).items(), ("quotes", True)}


def settings_for(name: str, data: DataConfig) -> FileConfig:
    """The `data` keys, overridden by the file's entry in `data.files`."""
    missing = (key for key in data.files if not (hub_set(key) or locate(key).exists()))
    if not MANIFEST.exists() and (absent := next(missing, None)):  # A job has only the files that it reads.
        raise UserError(f"data.files names {absent}, and there is no such file. Correct the name, or set it to null.")
    own = {
        key: value for file, entry in data.files.items() if _is_same(file, name) for key, value in entry.given().items()
    }
    settings = data.updated(own)
    if mistake := next(_without_effect(own, {name: settings}), None):
        raise UserError(mistake)
    return settings


def name_unused_keys(sources: Iterable[object], data: DataConfig) -> None:
    """Warns of keys that apply to none of a command's sources. They may be meant for another command's."""
    names = [source for source in sources if isinstance(source, str)]
    files = {name: settings_for(name, data) for name in names}
    for unread in (key for key in data.files if not any(_is_same(key, name) for name in names)):
        warn(f"data.files names {unread}, which this command does not read.")
    for mistake in _without_effect(data.model_dump(), files):
        warn(mistake)


def _without_effect(keys: Mapping[str, Any], files: Mapping[str, FileConfig]) -> Iterator[str]:
    if not (given := [key for key in _FORMAT_KEYS if key in keys and (key, keys[key]) not in _NEUTRAL]):
        return
    found = {format_of(name, settings) for name, settings in files.items()}
    for key in given:
        formats, described = _FORMAT_KEYS[key]
        if formats.isdisjoint(found) and not ((key, keys[key]) == ("format", "text") and "folder" in found):
            yield f"data.{key} has no effect on {', '.join(files) or 'this data'}. It is for {described}."


def _is_same(one: str, other: str) -> bool:
    return _resolved(one) == _resolved(other)


def _resolved(name: str) -> Path:
    return Path(os.path.realpath(expand_home(name)))  # Path's own method raises on a loop of links.
