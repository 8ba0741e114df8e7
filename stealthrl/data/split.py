"""Which rows calibrate the detectors, which are held back for validation, and which are trained on.

No seed has a say, so runs on the same data can be compared.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice, zip_longest

from stealthrl.config.schema import Config
from stealthrl.data.cells import is_untouched
from stealthrl.data.parts import in_parts
from stealthrl.data.sources import derive_seed, is_source
from stealthrl.errors import UserError
from stealthrl.evaluation.overlap import document_of
from stealthrl.records import Record

AreFlagged = Callable[[Sequence[Record]], Awaitable[list[bool]]]

_DOCUMENTS_FOR_EACH_HELD_BACK = 10
_SCREENED_AT_ONCE = 64


@dataclass(frozen=True)
class Split:
    training: list[Record]
    validation: list[Record]


def calibration_rows(records: Iterable[Record], config: Config) -> list[Record]:
    human = {row.text: row for row in records if is_untouched(row) and not is_source(row, config.data.human_sources)}
    return shuffled(human.values())[: config.calibration.max_rows]


async def split_sources(sources: Sequence[Record], config: Config, are_flagged: AreFlagged) -> Split:
    data = config.data
    screen = are_flagged if data.flagged_only else None
    validation = await _first(validation_pool(sources, config), config.validation.sources, screen)
    documents, texts = set(map(_document, validation)), {source.text for source in validation}
    training = [source for source in sources if _document(source) not in documents and source.text not in texts]
    training = [part for source in training for part in in_parts(source, config.rollout)]
    if screen or data.max_sources:
        training = await _first(_in_proportion(training), data.max_sources or len(training), screen)
    if not training:
        cause = "data.flagged_only is set, and no detector flags one" if screen else "validation holds back every text"
        raise UserError(f"No source is left to train on: {cause}.")
    return Split(training, validation)


def validation_pool(sources: Sequence[Record], config: Config) -> list[Record]:
    """The sources of a tenth of the documents, those that can tell the best version first."""
    if not config.validates:
        return []
    first_of_each = {_document(source): source for source in reversed(shuffled(sources))}
    candidates = _most_telling_first(first_of_each.values(), config)
    documents = set(map(_document, candidates[: len(candidates) // _DOCUMENTS_FOR_EACH_HELD_BACK]))
    return _most_telling_first((source for source in sources if _document(source) in documents), config)


async def _first(candidates: Iterable[Record], count: int, screen: AreFlagged | None) -> list[Record]:
    """Screens no more than it takes. A human source stays, flagged or not: it is there for its group."""
    chosen: list[Record] = []
    remaining = iter(candidates)
    while len(chosen) < count and (batch := list(islice(remaining, _SCREENED_AT_ONCE))):
        flags = await screen(batch) if screen else [True] * len(batch)
        chosen += compress(batch, (flag or row.label == "human" for row, flag in zip(batch, flags, strict=True)))
    return chosen[:count]


def _most_telling_first(sources: Iterable[Record], config: Config) -> list[Record]:
    """The FPR gap needs each writer group, and evasion has no use for a human text."""
    in_turns = _taking_turns(shuffled(sources))
    if config.validation.best_by == "fpr_gap":
        return in_turns
    return sorted(in_turns, key=lambda source: source.label == "human")


def _taking_turns(sources: Iterable[Record]) -> list[Record]:
    by_group: dict[str | None, list[Record]] = defaultdict(list)
    for source in sources:
        by_group[source.group].append(source)
    return [source for source in chain.from_iterable(zip_longest(*by_group.values())) if source]


def _in_proportion(sources: Iterable[Record]) -> list[Record]:
    """Any first stretch has each group's share. Plain shuffling would lack those whose first rows validation took."""
    by_group: dict[tuple[bool, str | None], list[Record]] = defaultdict(list)
    for source in shuffled(sources):
        by_group[source.label == "human", source.group].append(source)
    placed = [((rank + 0.5) / len(rows), row) for rows in by_group.values() for rank, row in enumerate(rows)]
    return [row for _, row in sorted(placed, key=lambda entry: entry[0])]


def shuffled(rows: Iterable[Record]) -> list[Record]:
    return sorted(rows, key=lambda row: derive_seed(row.text))


def _document(source: Record) -> str:
    return document_of(source) or source.text
