"""How large the user's data may be. Each limit is far above real use."""

MAX_FILE_BYTES = 32 * 2**30  # Also applies after decompression.
MAX_ROW_CHARACTERS = 64 * 2**20
MAX_TEXT_CHARACTERS = 1_000_000
MAX_NESTING = 100
MAX_COLUMNS = 20_000  # A spreadsheet has 16,384.
MAX_BLANK_LINES = 2**21  # Twice a spreadsheet's rows.
# These are counted before parsing, as each value then takes about 100 bytes. A whole JSON file may be one row.
MAX_ROW_SEPARATORS = 2**21
MAX_JSON_SEPARATORS = 2**23

_ANY_FILE_MAY_UNPACK_TO = 512 * 2**20
_MAX_COMPRESSION = 100  # Prose packs to about a third.

LONG_ROW = f"the row is over the limit of {MAX_ROW_CHARACTERS:,} characters"
WIDE_ROW = f"the row is over the limit of {MAX_COLUMNS:,} columns"
LONG_TEXT = f"the text is over the limit of {MAX_TEXT_CHARACTERS:,} characters"
LARGE_FILE = f"is over the limit of {MAX_FILE_BYTES // 2**30} GiB"


class OverLimit(Exception):
    """A whole file is over a limit. The message continues the file's name."""


def check_unpacked(unpacked_bytes: int, packed_bytes: int) -> None:
    """Refuses a compressed file that holds far more than real data of its size would."""
    if unpacked_bytes > MAX_FILE_BYTES:
        raise OverLimit(LARGE_FILE)
    if unpacked_bytes > _ANY_FILE_MAY_UNPACK_TO + _MAX_COMPRESSION * packed_bytes:
        raise OverLimit(
            f"unpacks to over the limit of {_ANY_FILE_MAY_UNPACK_TO // 2**20} MiB plus {_MAX_COMPRESSION} times its "
            "size. If all of that is data, save it as CSV or JSON Lines, without compression"
        )


def check_blank_lines(blank: int, total: int) -> None:
    """Refuses a file that is nearly all blank lines, which would take hours to skip."""
    if blank > MAX_BLANK_LINES + 10 * (total - blank):
        raise OverLimit(f"is over the limit of {MAX_BLANK_LINES:,} blank lines")
