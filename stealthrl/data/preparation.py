"""Cuts texts into passages, splits those into training, calibration and test sets, and counts what it leaves out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean
from typing import TypeVar

from stealthrl.config.data import PrepareConfig
from stealthrl.data.cells import NEEDS_LABEL, cell_key, cell_text, is_original
from stealthrl.data.documents import OVERLAP_WORDS, Documents, ngram_hashes, overlapping
from stealthrl.errors import UserError
from stealthrl.hashing import derive_seed, shuffled
from stealthrl.messages import counted
from stealthrl.records import Record
from stealthrl.text import (
    can_cut_between,
    count_words,
    gist,
    is_finished,
    on_one_line,
    sentences_with_spaces,
    words_with_spaces,
)

TRAINING, CALIBRATION, TEST = "train", "calibration", "test"

Item = TypeVar("Item")

_BIN_WORDS = (1, 4, 12)  # Widths of the length bins. Passages that find no match try the next wider bin.
_WHOLE_TEXT_COLUMNS = ("id", "score", "detector", "faithful", "strict")


class Preparation:
    def __init__(self, records: Iterable[Record], settings: PrepareConfig, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self.texts = 0
        self.left_out = Counter[str]()
        self._set_by_document: dict[str, str] = {}
        passages = self._without_borrowed(self._distinct(self._passages(self._whole_texts(records))))
        sizes = Counter(row.group for row in passages if row.label == "human" and row.group)
        groups, unmatched = sorted(sizes), "passages with no match in length"
        if len(groups) > 1:
            smallest = min(groups, key=sizes.__getitem__)
            unmatched += f", or none in '{smallest}', the smallest writer group (it has {sizes[smallest]:,})"
        has_both_labels = len({row.label for row in passages}) > 1
        self.sets: dict[str, list[Record]] = {}
        for name in (TEST, CALIBRATION, TRAINING):
            own = shuffled(row for row in passages if self._set_by_document[row.columns["document"]] == name)
            shared = overlapping(own, [row for earlier in self.sets.values() for row in earlier])
            unshared = [row for index, row in enumerate(own) if index not in shared]
            own = self._keep(own, unshared, f"passages that share {OVERLAP_WORDS} words with another set")
            if settings.match_lengths:
                own = self._keep(own, matched(own, groups, has_both_labels), unmatched)
            if name == CALIBRATION:  # AI passages go only after matching, so that its lengths are like the test set's.
                own = self._keep(own, [r for r in own if r.label == "human"], "AI passages in calibration")
            self.sets[name] = shuffled(own)

    def _whole_texts(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            self.texts += 1
            if not is_original(record):
                self.left_out["texts with a 'method', which are rewrites"] += 1
            elif record.label is None:
                raise UserError(f"{record.origin}: {NEEDS_LABEL}.")
            else:
                yield record

    def _passages(self, records: Iterable[Record]) -> Iterator[Record]:
        settings, by_number, documents = self._settings, dict[str, str](), Documents()
        no_passage = f"texts without {settings.min_words} to {settings.max_words} words in whole sentences"
        for record in records:
            named = cell_text(record.columns.get("document")) or cell_text(record.columns.get("id"))
            name = document = cell_key(named) or _text_id(record.text)
            if name.isdigit():  # Other files will use the same numbers, so add a hash of the text.
                document = by_number.setdefault(name, f"{name}:{_text_id(record.text)}")
            self._set_by_document[document] = self._set_of(documents.spelling(named) or name)
            columns = {key: value for key, value in record.columns.items() if key not in _WHOLE_TEXT_COLUMNS}
            columns |= {"document": document, "passage_of": record.id}
            if not (texts := list(passages_of(record.text, settings))):
                self.left_out[no_passage] += 1
            texts = self._keep(texts, texts[: settings.passages_per_text], "passages over prepare.passages_per_text")
            yield from (replace(record, id=_text_id(text), text=text, columns=columns) for text in texts)

    def _distinct(self, passages: Iterable[Record]) -> list[Record]:
        by_words = defaultdict(list)
        for passage in passages:
            by_words[passage.id].append(passage)
        distinct = []
        for same in by_words.values():
            if len({row.label for row in same}) > 1:
                self.left_out["passages under both labels"] += len(same)
            else:
                distinct.append(min(same, key=lambda row: (row.columns["document"], row.text)))
                self.left_out["passages that are repeats"] += len(same) - 1
        return distinct

    def _without_borrowed(self, passages: Sequence[Record]) -> list[Record]:
        """Drops AI passages that repeat a human one's words, as when a model continues a human opening."""
        human = {key for row in passages if row.label == "human" for key in ngram_hashes(row.text)}
        own = [row for row in passages if row.label == "human" or human.isdisjoint(ngram_hashes(row.text))]
        return self._keep(passages, own, f"AI passages that share {OVERLAP_WORDS} words with a human one")

    def _set_of(self, document: str) -> str:
        """Assigns a document to a set by its hash, so that it stays there when more data is added."""
        place = derive_seed("prepare", self._seed, document) / 2**63
        if place < self._settings.test_share:
            return TEST
        return CALIBRATION if place < self._settings.test_share + self._settings.calibration_share else TRAINING

    def _keep(self, before: Sequence[Item], after: list[Item], reason: str) -> list[Item]:
        self.left_out[reason] += len(before) - len(after)
        return after


def _text_id(text: str) -> str:
    """A hash of a text that ignores case, spacing and punctuation."""
    return f"{derive_seed(gist(text)):016x}"


def passages_of(text: str, settings: PrepareConfig) -> Iterator[str]:
    """Cuts a text into passages of whole sentences, with varied lengths so that they can be matched by length.

    Line breaks are removed, as some data sets have them under one label only.
    """
    words: list[str] = []
    sentences = list(_sentences(on_one_line(text), settings.skip_words))
    for index, sentence in enumerate(sentences):
        words += sentence
        if len(words) > settings.max_words:
            words = list(sentence) if len(sentence) <= settings.max_words else []
        opening = [word.rstrip() for word in words[:8]]
        wanted = settings.min_words + derive_seed(opening) % (settings.max_words - settings.min_words + 1)
        can_grow = index + 1 < len(sentences) and len(words) + len(sentences[index + 1]) <= settings.max_words
        if len(words) >= (wanted if can_grow else settings.min_words):
            yield "".join(words).rstrip()
            words = []


def _sentences(line: str, skip_words: int) -> Iterator[list[str]]:
    """Yields the words of each sentence after the first `skip_words`, except for an unfinished last sentence."""
    pieces, start, seen = sentences_with_spaces(f"{line} "), 0, 0
    for end, piece in enumerate(pieces, start=1):
        if end < len(pieces) and not can_cut_between(piece, pieces[end]):
            continue
        sentence, start = "".join(pieces[start:end]), end
        words = words_with_spaces(sentence)
        if words and seen >= skip_words and (end < len(pieces) or is_finished(sentence)):
            yield words
        seen += len(words)


def matched(passages: Sequence[Record], groups: Sequence[str], has_both_labels: bool) -> list[Record]:
    """Keeps equally many passages of each length for every group and label, preferring earlier ones."""
    humans = [row for row in passages if row.label == "human"]
    if len(groups) > 1:
        matches = _match_by_length([[row for row in humans if row.group == group] for group in groups])
        matches += [(row,) for row in humans if row.group is None]
    else:
        matches = [(row,) for row in sorted(humans, key=lambda row: row.group is None)]
    if not has_both_labels:
        return list(chain.from_iterable(matches)) if humans else list(passages)
    ai = [row for row in passages if row.label == "ai"]
    partners = {pair[0]: pair[1] for pair in _match_by_length([list(chain.from_iterable(matches)), ai])}
    whole = (match for match in matches if all(row in partners for row in match))
    return [each for match in whole for row in match for each in (row, partners[row])]


def _match_by_length(kinds: Sequence[Sequence[Record]]) -> list[tuple[Record, ...]]:
    """Forms tuples with one passage of every kind, all of about the same length."""
    matches: list[tuple[Record, ...]] = []
    for width in _BIN_WORDS:
        taken = set(chain.from_iterable(matches))
        bins: dict[int, list[list[Record]]] = defaultdict(lambda: [[] for _ in kinds])
        for index, kind in enumerate(kinds):
            for row in kind:
                if row not in taken:
                    bins[count_words(row.text) // width][index].append(row)
        matches += (match for by_kind in bins.values() for match in zip(*by_kind, strict=False))
    return matches


def describe_set(rows: Sequence[Record]) -> Iterator[str]:
    yield counted(len({row.columns["document"] for row in rows}), "document")
    for kind, count in sorted(Counter(map(_kind, rows)).items()):
        yield f"{count:,} {kind} of {fmean(count_words(row.text) for row in rows if _kind(row) == kind):.1f} words"


def _kind(row: Record) -> str:
    return f"human ({row.group})" if row.label == "human" and row.group else str(row.label)
