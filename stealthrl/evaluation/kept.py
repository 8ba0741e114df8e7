"""Work that has been done, each piece under a hash of all that decided it. So nothing stale can be taken for new."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stealthrl.files import append_rows, cut_rows, read_rows


def key_of(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()


class Kept:
    """Without a path it lasts as long as the command."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.values: dict[str, Any] = {}
        if path:
            path.parent.mkdir(exist_ok=True)
            cut_rows(path)
            self.values = {row["key"]: row["value"] for row, _ in read_rows(path)}

    def add(self, values: Mapping[str, Any]) -> None:
        if self._path:
            append_rows(self._path, ({"key": key, "value": value} for key, value in values.items()))
        self.values.update(values)
