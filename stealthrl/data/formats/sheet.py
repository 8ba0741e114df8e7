"""What every format gives."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# A row's line, its number or its own file, and the row or what is wrong with it.
Found = tuple[int | str, dict[str, Any] | ValueError]


@dataclass(frozen=True)
class Sheet:
    kind: str
    rows: Iterator[Found]
    unit: str = "line"
    ids_are_lines: bool = False  # Otherwise rows without an id are counted, which no title or blank row changes.


def note(message: str) -> None:
    logging.getLogger("stealthrl").warning("%s", message)
