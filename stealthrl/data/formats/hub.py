"""Reads a Hugging Face data set, from the Hub or from a folder."""

import os
from typing import Any

from stealthrl.data.formats.columnar import BATCH_ROWS, arrow_rows
from stealthrl.data.formats.plain_text import visible_files
from stealthrl.data.formats.streams import Sheet, refuse_lfs_pointer
from stealthrl.errors import UserError, one_line, suggest
from stealthrl.paths import locate

_HC3 = ("hello-simpleai/hc3", "hello-simpleai/hc3-chinese")


def hub_sheet(name: str, path: str, subset: str | None, split: str | None) -> Sheet:
    splits = _load_dataset(name, path, subset)
    if split is None and len(splits) > 1:
        raise UserError(f"{name} has the splits {', '.join(splits)}. Name one, as in {name}@{next(iter(splits))}.")
    if (split := split or next(iter(splits))) not in splits:
        raise UserError(f"{name}: there is no split '{split}'. {suggest(split, splits)}")
    from datasets import ClassLabel

    classes = {key: feature.names for key, feature in splits[split].features.items() if isinstance(feature, ClassLabel)}
    batches = splits[split].data.to_batches(BATCH_ROWS)
    return Sheet(f"the split '{split}' of a data set", arrow_rows(batches, classes), "row")


def _load_dataset(name: str, path: str, subset: str | None) -> Any:
    folder = locate(path) if locate(path).is_dir() else None
    has_script = f"{name} has a loading script, which `datasets` no longer runs."
    if not folder and path.lower() in _HC3:
        address = f"https://huggingface.co/datasets/{path}/resolve/main/{subset or 'all'}.jsonl"
        raise UserError(f"{has_script} Download {address}, and give that file.")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # Else it calls the Hub even for a local folder.
    try:
        import datasets
    except ImportError:
        raise UserError(f"Reading {name} needs the extra `datasets`: pip install 'stealthrl[datasets]'.") from None
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    files = visible_files(folder) if folder else []
    tables = [file for file in files if {".jsonl", ".json", ".csv", ".tsv", ".parquet", ".txt"} & set(file.suffixes)]
    for table in filter(os.path.isfile, tables):
        with table.open("rb") as file:
            refuse_lfs_pointer(str(table), file)
    try:
        return datasets.load_dataset(str(folder or path), subset)
    except Exception as error:  # From the Hub, the disk, Arrow or the data set's own config.
        if "scripts are no longer supported" not in str(error):
            raise UserError(f"Cannot load {name}. {one_line(error.__cause__ or error)}") from None
        if folder:
            advice = f"Give its data file instead, such as {tables[0]}" if tables else "Give its data file instead"
        else:
            advice = f"Download its data file from https://huggingface.co/datasets/{path}/tree/main, and give that"
        raise UserError(f"{has_script} {advice}.") from None
