"""Stable hashes. Seeds, splits and the keys of cached work are stored, so these must never change."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from stealthrl.records import Record


def derive_seed(*parts: object) -> int:
    """Hashes its arguments into a 63-bit seed, so that no two samples draw the same random numbers."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def shuffled(rows: Iterable[Record]) -> list[Record]:
    """Sorts rows into a pseudo-random order that depends only on their texts."""
    return sorted(rows, key=lambda row: derive_seed(row.text))


def key_of(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()


def short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def digest(files: Iterable[Path]) -> str:
    """A hash of the files' contents, which stays the same when their folder moves."""
    total = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()
