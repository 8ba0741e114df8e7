"""The streams that a file passes through: bytes, text and rows, each within its size limit."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from stealthrl.errors import UserError
from stealthrl.files import encoding_of, unreadable
from stealthrl.limits import (
    LARGE_FILE,
    LONG_ROW,
    MAX_FILE_BYTES,
    MAX_ROW_CHARACTERS,
    OverLimit,
    check_blank_lines,
    check_unpacked,
)
from stealthrl.records import Row

# Where a row is (a line number, a row number or a file's path), and the row or its error.
Found = tuple[int | str, Row | ValueError]
_DETECTED_BYTES = 256 * 2**20
_LFS_POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.github\.com/spec/v1\s")
_UNSUPPORTED = {
    b"%PDF-": "a PDF. Save its text as plain text",
    b"{\\rtf": "rich text. Save it as plain text",
    b"\xd0\xcf\x11\xe0": "an old or a protected Office file. Save it as xlsx, CSV or plain text",
    b"ARROW1\0": "an Arrow or Feather file. Save it as Parquet",
    **dict.fromkeys((b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"), "compressed, not with gzip. Unpack it"),
}


@dataclass(frozen=True)
class Sheet:
    """An open file's rows. For messages, `kind` names its format and `unit` what the rows' numbers count."""

    kind: str
    rows: Iterator[Found]
    unit: str = "line"
    ids_are_lines: bool = False  # Default ids are line numbers. Otherwise they count rows, without titles or blanks.


@contextmanager
def opened(name: str, path: Path) -> Iterator[BinaryIO]:
    """Opens a file as bytes, unpacking gzip. I/O, decoding and limit errors in the block become a UserError."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise OverLimit(LARGE_FILE)
        with path.open("rb") as stored:
            file = _gunzipped(stored) if starts_with(stored, b"\x1f\x8b") else stored
            refuse_lfs_pointer(name, file)
            if kind := next((kind for start, kind in _UNSUPPORTED.items() if starts_with(file, start)), None):
                raise UserError(f"{name} is {kind}.")
            yield file
    except OverLimit as error:
        raise UserError(f"{name} {error}.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{name} is a damaged or incomplete gzip file: {error}.") from None
    except (OSError, UnicodeError) as error:
        raise unreadable(name, error) from None


def _gunzipped(packed: BinaryIO) -> BinaryIO:
    """Unpacks a file once only to measure it, which takes little time beside parsing it. gzip states no true size."""
    file = gzip.GzipFile(fileobj=packed)
    while file.read(2**20):
        check_unpacked(file.tell(), packed.tell())
    file.seek(0)
    return cast(BinaryIO, file)


def refuse_lfs_pointer(name: str, file: BinaryIO) -> None:
    if _LFS_POINTER.match(file.read(100)):
        raise UserError(f"{name} is a Git LFS pointer, not the file itself. Get that with `git lfs pull`.")
    file.seek(0)


def suffix_of(name: str) -> str:
    """A file name's suffix in lower case, ignoring a final `.gz`."""
    return Path(name.lower().removesuffix(".gz")).suffix


def starts_with(file: BinaryIO, signature: bytes) -> bool:
    found = file.read(len(signature))
    file.seek(0)
    return found == signature


def as_text(name: str, file: BinaryIO, encoding: str | None) -> TextIO:
    """Decodes a stream in the given or detected encoding, and turns all line ends into line feeds."""
    encoding = encoding or encoding_of(name, file.read(_DETECTED_BYTES))
    file.seek(0)
    try:
        return io.TextIOWrapper(file, encoding)
    except LookupError as error:
        raise unreadable(name, error) from None


def start_of(file: TextIO) -> str:
    """Reads enough of a file's start to detect its format, then rewinds it."""
    start = file.read(2**18)
    file.seek(0)
    return start.removeprefix("\ufeff")


def lines_of(name: str, file: TextIO) -> Iterator[str]:
    """Yields a file's lines without byte order marks, and refuses a line that is over its limit."""
    number = blank = 0
    while line := file.readline(MAX_ROW_CHARACTERS + 1):
        number += 1
        if len(line) > MAX_ROW_CHARACTERS:
            raise UserError(f"{name}, line {number}: {LONG_ROW}.")
        line = line.removeprefix("\ufeff")  # Concatenated files have one each.
        if line.isspace():
            check_blank_lines(blank := blank + 1, number)
        yield line
