"""Groups texts into documents and finds overlap between sets, so that nothing is tested on its training data."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from stealthrl.data.cells import ReadOnlyRow, cell_key, cell_text
from stealthrl.records import Record
from stealthrl.text import gist, ngrams

OVERLAP_WORDS = 12


class Documents:
    """Assigns each text to a document. Splits depend on these names or their hashes, so they must not change."""

    def __init__(self) -> None:
        self._spellings: dict[str | None, str | None] = {}
        self._by_words: dict[str, str] = {}

    def spelling(self, name: str | None) -> str | None:
        """The first spelling seen of a name, where 7 and 7.0 count as the same name."""
        return self._spellings.setdefault(cell_key(name), name)

    def holding(self, text: str) -> str | None:
        """The document of an earlier text with the same words, if there is one."""
        return self._by_words.get(gist(text))

    def name(self, record: Record, default: str | None = None, tied_to: str | None = None) -> str:
        """Names a text's document by the first of: a duplicate's, `tied_to`, its column, `default`, its words."""
        named, own_words = self.spelling(cell_text(record.columns.get("document"))), gist(record.text)
        return self._by_words.setdefault(own_words, tied_to or named or default or own_words)


def overlapping(rows: Sequence[Record], others: Sequence[Record]) -> set[int]:
    """The indexes of the rows that share a document, their whole text or a long n-gram with any of the others."""
    rows_by_key: dict[object, list[int]] = defaultdict(list)
    for row, record in enumerate(rows):
        for key in _fingerprints(record):
            rows_by_key[key].append(row)
    return {row for record in others for key in _fingerprints(record) for row in rows_by_key.pop(key, ())}


def near_copies(rows: Sequence[Record], others: Sequence[Record]) -> set[int]:
    """The indexes of the rows that are mostly the words of one other text, as a cut or lightly edited copy is.

    N-grams that more texts share, such as those of a quoted prompt, do not count.
    """
    own = [set(ngram_hashes(record.text)) for record in rows]
    here, there = Counter(chain(*own)), Counter(gram for record in others for gram in set(ngram_hashes(record.text)))
    return {row for row, grams in enumerate(own) if 2 * sum(here[g] == there[g] == 1 for g in grams) > len(grams)}


def _fingerprints(record: Record) -> set[object]:
    document = [("document", name)] if (name := document_of(record)) else []
    return {gist(record.text), *document, *ngram_hashes(record.text)}


def ngram_hashes(text: str) -> Iterator[int]:
    return map(hash, ngrams(text, OVERLAP_WORDS))


def document_of(record: Record) -> str | None:
    return cell_key(record.columns.get("document"))


def source_id(row: ReadOnlyRow) -> str | None:
    """The id of the text that a rewrite was made from."""
    return cell_text(row.get("rewrite_of")) or cell_text(row.get("id"))
