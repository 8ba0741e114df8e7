"""The forms in which the API takes its arguments, and how each becomes the library's."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from stealthrl.config import Config, DataConfig, named_detectors
from stealthrl.data.cells import as_json, text_of
from stealthrl.data.reader import Rows, Source, read_data
from stealthrl.data.settings import name_unused_keys
from stealthrl.errors import UserError
from stealthrl.paths import locate
from stealthrl.records import Record
from stealthrl.training.run_folder import RunFolder
from stealthrl_jobs.api.types import Data, Detectors, Overrides, PathLike, Settings
from stealthrl_jobs.output.destination import lasting_path

if TYPE_CHECKING:
    import pandas

_MAX_FILE_NAME = 255


def listed(given: Any) -> list[Any]:
    """The argument as a list. A single item becomes a list of one, and None an empty list."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def settings(config: PathLike | None, overrides: Overrides) -> Settings:
    """A config's name and its overrides, as the command line has them."""
    if not isinstance(config, str | os.PathLike | None):
        raise UserError("`config` is a preset's name or a file's path. Give single keys as `overrides`.")
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={json.dumps(as_json(value), ensure_ascii=False)}" for key, value in overrides.items()]
    return None if config is None else os.fspath(config), listed(overrides)


def with_detectors(config: Config, detectors: Detectors) -> Config:
    """The config with these detectors in its reward, if any are given."""
    named = named_detectors(listed(detectors), config.detectors)
    return config.updated({"reward.detectors": named}) if named else config


def sources_of(data: "Data | None", name: str) -> list[Source]:
    """Data as files and rows. `name` is the argument's, for messages."""
    if data is None or isinstance(data, str | os.PathLike):
        return [] if data is None else [os.fspath(data)]
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise UserError(f"`{name}` takes a path, a list of paths, a list of dicts or a DataFrame.")
    items: list[Any] = data.to_dict("records") if _is_frame(data) else list(data)
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    return [Rows(name, items)]


def records_of(texts: "Data", settings: DataConfig) -> list[Record]:
    """Reads data in which a list of strings is texts, and not paths."""
    if isinstance(texts, str) and len(texts) > _MAX_FILE_NAME and not os.access(texts, os.F_OK):
        raise UserError("There is no such file. To give one text, put it in a list.")
    if isinstance(texts, Iterable) and not (isinstance(texts, str | Mapping) or _is_frame(texts)):
        texts = list(texts)
        if not any(isinstance(each, Mapping | os.PathLike) for each in texts):
            return [_plain_record(number, text) for number, text in enumerate(texts, start=1)]
    return read_all(sources_of(texts, "texts"), settings)


def read_all(sources: Sequence[Source], settings: DataConfig) -> list[Record]:
    """Reads the only data of a command."""
    name_unused_keys(sources, settings)
    return read_data(sources, settings)


def run_folder(run: PathLike) -> RunFolder:
    """A run here or among a job's files, or else one on the head."""
    path = locate(name := os.fspath(run))
    return RunFolder(path if path.exists() else lasting_path(name))


def run_folders(runs: PathLike | Sequence[PathLike]) -> dict[str, RunFolder]:
    return {os.fspath(run): run_folder(run) for run in listed(runs)}


def _is_frame(data: object) -> TypeGuard["pandas.DataFrame"]:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def _plain_record(number: int, text: object) -> Record:
    try:
        return Record(str(number), text_of({"text": text}), origin=f"text {number}")
    except ValueError as error:
        raise UserError(f"Text {number}: {error}.") from None
