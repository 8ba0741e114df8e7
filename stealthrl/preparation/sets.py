"""From texts to the three sets, with an account of all that is left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from stealthrl.config.data import PrepareConfig
from stealthrl.data.cells import NEEDS_LABEL, cell_key, cell_text, is_untouched
from stealthrl.data.sources import derive_seed
from stealthrl.data.split import shuffled
from stealthrl.errors import UserError
from stealthrl.evaluation.overlap import OVERLAP_WORDS, gist, overlapping
from stealthrl.evaluation.wording import runs_of_words
from stealthrl.preparation.matching import matched
from stealthrl.preparation.passages import passages_of
from stealthrl.records import Record

TRAINING, CALIBRATION, TEST = "train", "calibration", "test"

Kept = TypeVar("Kept")

_OF_THE_WHOLE_TEXT = ("id", "score", "detector", "faithful", "strict")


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
            own = self._keep(own, _without(own, shared), f"passages that share {OVERLAP_WORDS} words with another set")
            if settings.match_lengths:
                own = self._keep(own, matched(own, groups, has_both_labels), unmatched)
            if name == CALIBRATION:  # Matched first, so that it has the lengths of the test.
                own = self._keep(own, [r for r in own if r.label == "human"], "AI passages in calibration")
            self.sets[name] = shuffled(own)

    def _whole_texts(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            self.texts += 1
            if not is_untouched(record):
                self.left_out["texts with a 'method', which are rewrites"] += 1
            elif record.label is None:
                raise UserError(f"{record.origin}: {NEEDS_LABEL}.")
            else:
                yield record

    def _passages(self, records: Iterable[Record]) -> Iterator[Record]:
        settings, by_number, spellings = self._settings, dict[str, str](), dict[str, str]()
        for record in records:
            named = cell_text(record.columns.get("document")) or cell_text(record.columns.get("id"))
            name = document = cell_key(named) or _short_name(record.text)
            if name.isdigit():  # Sets that are prepared from other files will have the same numbers.
                document = by_number.setdefault(name, f"{name}:{_short_name(record.text)}")
            # As it is first written, be that 7.0: its hash chooses the set, which must not change.
            self._set_by_document[document] = self._set_of(spellings.setdefault(name, named or name))
            columns = {key: value for key, value in record.columns.items() if key not in _OF_THE_WHOLE_TEXT}
            columns |= {"document": document, "passage_of": record.id}
            if not (texts := list(passages_of(record.text, settings))):
                self.left_out[
                    f"texts without {settings.min_words} to {settings.max_words} words in whole sentences"
                ] += 1
            texts = self._keep(texts, texts[: settings.passages_per_text], "passages over prepare.passages_per_text")
            yield from (replace(record, id=_short_name(text), text=text, columns=columns) for text in texts)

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
        """A model that continues a human opening has not written it."""
        human = {hash(run) for row in passages if row.label == "human" for run in _runs(row)}
        own = [row for row in passages if row.label == "human" or human.isdisjoint(map(hash, _runs(row)))]
        return self._keep(passages, own, f"AI passages that share {OVERLAP_WORDS} words with a human one")

    def _set_of(self, document: str) -> str:
        """A hash decides, so a document stays in its set when more data is added."""
        place = derive_seed("prepare", self._seed, document) / 2**63
        if place < self._settings.test_share:
            return TEST
        return CALIBRATION if place < self._settings.test_share + self._settings.calibration_share else TRAINING

    def _keep(self, before: Sequence[Kept], after: list[Kept], reason: str) -> list[Kept]:
        self.left_out[reason] += len(before) - len(after)
        return after


def _without(rows: Sequence[Record], indexes: set[int]) -> list[Record]:
    return [row for index, row in enumerate(rows) if index not in indexes]


def _runs(row: Record) -> list[tuple[str, ...]]:
    return runs_of_words(row.text, OVERLAP_WORDS)


def _short_name(text: str) -> str:
    """The same for texts that differ only in case, spacing or punctuation."""
    return f"{derive_seed(gist(text)):016x}"
