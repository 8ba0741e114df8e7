"""Reads Parquet files, one Arrow batch at a time.

Parquet stores a repeated value once, so a small file can hold gigabytes. Sizes are measured before values are copied.
"""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from stealthrl.data.cells import as_json
from stealthrl.data.formats.streams import Found, Sheet
from stealthrl.errors import UserError, one_line
from stealthrl.limits import LONG_ROW, MAX_ROW_CHARACTERS, check_unpacked

BATCH_ROWS = 1000
_BATCH_BYTES = 256 * 2**20
_VALUE_BYTES = 32  # About what the smallest value takes in Python.


def parquet_sheet(name: str, file: BinaryIO, packed_bytes: int) -> Sheet:
    def batches() -> Iterator[Any]:
        try:
            metadata = pyarrow.parquet.read_metadata(file)
            groups = range(metadata.num_row_groups)
            check_unpacked(sum(_stated_bytes(metadata, group) for group in groups), packed_bytes)
            for group in groups:
                yield from _batches_of(file, metadata, group)
        except MemoryError:
            raise UserError(f"{name} has rows that are too large for this machine's memory.") from None
        except (pyarrow.ArrowException, OSError) as error:
            raise UserError(f"{name} is a damaged or incomplete Parquet file. {one_line(error)}") from None

    def checked() -> Iterator[Any]:
        unpacked = 0
        for batch in batches():
            check_unpacked(unpacked := unpacked + _unpacked_bytes(batch), packed_bytes)
            yield batch

    return Sheet("Parquet", arrow_rows(checked()), "row")


def _stated_bytes(metadata: Any, group: int) -> int:
    """The size of a row group by the file's footer, which counts a repeated string once."""
    chunks = ((metadata.row_group(group).column(at), metadata.schema.column(at)) for at in range(metadata.num_columns))
    return sum(own.total_uncompressed_size + own.num_values * max(_VALUE_BYTES, kind.length) for own, kind in chunks)


def _batches_of(file: BinaryIO, metadata: Any, group: int) -> Iterator[Any]:
    """Reads a row group. Strings whose copies could fill the memory stay in their dictionary, which is slower."""

    def read(rows: int, as_dictionary: list[int]) -> Iterator[Any]:
        options = {"metadata": metadata, "read_dictionary": as_dictionary, "buffer_size": 2**20, "pre_buffer": False}
        return iter(pyarrow.parquet.ParquetFile(file, **options).iter_batches(rows, [group]))

    if not (count := metadata.row_group(group).num_rows):
        return
    chunks = dict(enumerate(map(metadata.row_group(group).column, range(metadata.num_columns))))
    strings = {at: chunk for at, chunk in chunks.items() if chunk.physical_type == "BYTE_ARRAY"}
    # This encoding stores only how a string differs from the one before, so each may be as long as them all.
    deltas = {at: own.total_uncompressed_size for at, own in strings.items() if "DELTA_BYTE_ARRAY" in own.encodings}
    row_bytes = _stated_bytes(metadata, group) // count + sum(deltas.values())
    rows = min(max(_BATCH_BYTES // (row_bytes + 1), 1), BATCH_ROWS)

    coded = [at for at, own in strings.items() if at not in deltas and any("DICTIONARY" in e for e in own.encodings)]
    worst_bytes = {}
    if coded and (first := next(read(1, coded), None)):  # A batch comes with its whole dictionary.
        leaves = [each for column in first.columns for each in _nested(column) if not each.type.num_fields]
        for at in coded:
            longest = _longest_entry(leaves[at]) or chunks[at].total_uncompressed_size
            is_in_lists = metadata.schema.column(at).max_repetition_level > 0
            worst_bytes[at] = longest * (chunks[at].num_values if is_in_lists else rows)
    yield from read(rows, [at for at, size in worst_bytes.items() if size > _BATCH_BYTES / len(coded)])


def _nested(array: Any) -> Iterator[Any]:
    """An array and all those inside it, in the order of Parquet's columns."""
    if isinstance(array, pyarrow.ExtensionArray):
        array = array.storage
    if pyarrow.types.is_map(array.type):
        array = array.cast(pyarrow.list_(array.type.field(0)))
    yield array
    if array.type.num_fields and not pyarrow.types.is_union(array.type):
        for inner in array.flatten() if pyarrow.types.is_struct(array.type) else [array.flatten()]:
            yield from _nested(inner)


def _entry_lengths(array: Any) -> Any:
    """The length of each string in an array's dictionary. None if it has no such dictionary."""
    strings = (pyarrow.string(), pyarrow.binary(), pyarrow.large_string(), pyarrow.large_binary())
    is_coded = pyarrow.types.is_dictionary(array.type) and array.type.value_type in strings
    return pyarrow.compute.binary_length(array.dictionary) if is_coded else None


def _longest_entry(array: Any) -> int | None:
    return None if (lengths := _entry_lengths(array)) is None else pyarrow.compute.max(lengths).as_py()


def _unpacked_bytes(batch: Any) -> int:
    """About what a batch takes as Python objects, where each repeat of a string is a copy."""
    total = 0
    for array in (each for column in batch.columns for each in _nested(column)):
        total += _VALUE_BYTES * len(array)
        if (lengths := _entry_lengths(array)) is not None:
            total += pyarrow.compute.sum(lengths.take(array.indices), min_count=0).as_py()
        elif not array.type.num_fields:
            total += array.nbytes
    return total


def _halved_to_fit(batch: Any) -> Iterator[dict[str, Any] | ValueError]:
    """Yields a batch's rows, converting no more than one row's limit at a time."""
    if _unpacked_bytes(batch) <= MAX_ROW_CHARACTERS:
        yield from batch.to_pylist()
    elif len(batch) <= 1:
        yield ValueError(LONG_ROW)
    else:
        yield from _halved_to_fit(batch.slice(0, len(batch) // 2))
        yield from _halved_to_fit(batch.slice(len(batch) // 2))


def arrow_rows(batches: Iterable[Any], classes: dict[str, list[str]] | None = None) -> Iterator[Found]:
    for number, row in enumerate((row for batch in batches for row in _halved_to_fit(batch)), start=1):
        if not isinstance(row, ValueError):
            for key, names in (classes or {}).items():
                row[key] = names[row[key]] if row[key] is not None and row[key] >= 0 else None
            row = as_json(row)
        yield number, row
