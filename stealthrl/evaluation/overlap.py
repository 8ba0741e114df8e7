"""Whether texts are the same, in part or whole, so that nothing is tested on what it has learnt from."""

from collections import defaultdict
from collections.abc import Sequence

from stealthrl.data.cells import cell_key
from stealthrl.evaluation.wording import runs_of_words, words
from stealthrl.records import Record

OVERLAP_WORDS = 12


def count_overlap(tested: Sequence[Record], trained_on: Sequence[Record]) -> int:
    return len(overlapping(tested, trained_on))


def overlapping(rows: Sequence[Record], others: Sequence[Record]) -> set[int]:
    """The rows that share their document, their words or a long run of words with one of the others."""
    rows_by_mark: dict[object, list[int]] = defaultdict(list)
    for row, record in enumerate(rows):
        for mark in _marks(record):
            rows_by_mark[mark].append(row)
    return {row for record in others for mark in _marks(record) for row in rows_by_mark.pop(mark, ())}


def _marks(record: Record) -> set[object]:
    document = [("document", name)] if (name := document_of(record)) else []
    return {gist(record.text), *document, *map(hash, runs_of_words(record.text, OVERLAP_WORDS))}


def document_of(record: Record) -> str | None:
    return cell_key(record.columns.get("document"))


def gist(text: str) -> str:
    return " ".join(words(text))
