"""Hashes of the texts that a repaired detector was trained on, so that no later figure rests on those texts.

They travel with the model. Only phrases that do not overlap are kept, as a chain of overlapping ones could be guessed
word by word, and would give the texts away.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stealthrl.config import DetectorConfig
from stealthrl.data.documents import OVERLAP_WORDS, document_of
from stealthrl.data.reader import read_records
from stealthrl.errors import UserError
from stealthrl.files import write_atomically
from stealthrl.hashing import short_hash
from stealthrl.models.hub import FINGERPRINTS_FILE, THRESHOLDS_FILE, ModelRef, file_beside_weights
from stealthrl.records import Record
from stealthrl.text import gist, ngrams

FORMAT = 1


def write_fingerprints(folder: Path, rows: Iterable[Record], base: ModelRef) -> None:
    """Stores the fingerprints of the rows, with those of the detector that was fine-tuned on them."""
    hashes = sorted(_of_training(rows) | _stored(base))
    write_atomically(folder / FINGERPRINTS_FILE, json.dumps({"format": FORMAT, "fingerprints": hashes}).encode())


def trained_on(detector: DetectorConfig, rows: Sequence[Record]) -> list[bool]:
    """For each row, whether it shares its document, its words or a long passage with the detector's training set."""
    may_be_repaired = detector.model_names and not (detector.is_zero_shot or detector.shipped)
    known = _stored(ModelRef(detector.model_names[0])) if may_be_repaired else set()
    return [bool(known) and not known.isdisjoint(_fingerprints(row, step=1)) for row in rows]


def _of_training(rows: Iterable[Record]) -> set[str]:
    return {each for row in rows for each in _fingerprints(row, step=OVERLAP_WORDS)}


def _fingerprints(row: Record, step: int) -> Iterator[str]:
    yield short_hash(gist(row.text))
    if (document := document_of(row)) and not document.isdecimal():  # Every data set has a document 1.
        yield short_hash(f"document: {document}")
    yield from (short_hash(" ".join(phrase)) for phrase in ngrams(row.text, OVERLAP_WORDS)[::step])


def _stored(model: ModelRef) -> set[str]:
    if (path := file_beside_weights(model, FINGERPRINTS_FILE)) is None:
        # A repair by version 0.1.0 has no such file, but its training set lies beside the model.
        beside = model.path.resolve().parent / "training.jsonl"
        is_repair = (model.path / THRESHOLDS_FILE).is_file() and beside.is_file()
        return _of_training(read_records(str(beside), "utf-8")) if is_repair else set()
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise UserError(f"{path} has format {stored['format']}, which needs a later StealthRL.")
        return set(stored["fingerprints"])
    except (ValueError, KeyError, TypeError):
        raise UserError(
            f"{path} is damaged, so the detector's training texts cannot be kept out of its figures."
        ) from None
