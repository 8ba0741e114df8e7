"""Sets a run up before its first step: its thresholds, its training and validation split, and the order of prompts.

The split does not depend on the seed, so runs on the same data can be compared.
"""

import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice, zip_longest

from stealthrl.config import Config
from stealthrl.data.cells import is_original
from stealthrl.data.chunks import split_record
from stealthrl.data.documents import Documents
from stealthrl.errors import UserError
from stealthrl.hashing import derive_seed, shuffled
from stealthrl.protocols import Scorer
from stealthrl.records import Prompt, Record
from stealthrl.scoring.thresholds import Calibration, rows_needed
from stealthrl.training.calibration import calibrated, detector_scores, flagged_by

AreFlagged = Callable[[Sequence[Record]], Awaitable[list[bool]]]

_DOCUMENTS_PER_HELD_OUT = 10
_SCREENED_AT_ONCE = 64


class NothingFlaggedError(UserError):
    """Only flagged sources are wanted, and there are none."""


@dataclass(frozen=True)
class Split:
    training: list[Record]
    validation: list[Record]


def sources_and_calibration_rows(records: Sequence[Record], config: Config) -> tuple[list[Record], list[Record]]:
    """The rows to rewrite, and the human rows that set the thresholds. No text is in both."""
    sources, humans = select_sources(records, config.data.human_sources), calibration_rows(records, config)
    needed, grouped = rows_needed(config.calibration.target_fpr), [row for row in sources if row.label == "human"]
    if len(humans) >= needed or needed > config.calibration.max_rows:
        return sources, humans
    # Too few human rows are spare, so a third of those with a group calibrate too, in whole documents.
    wanted = min(max(needed, len(humans) + len(grouped) // 3), config.calibration.max_rows)
    document, taken = _documents_of(grouped), {row.text: row for row in humans}
    by_document: dict[str, dict[str, Record]] = defaultdict(dict)
    for row in _stratified(filter(is_original, grouped)):
        by_document[document[row.text]][row.text] = row
    for rows in by_document.values():
        taken |= rows if len(taken) < wanted else {}
    remaining = [row for row in sources if row.label != "human" or row.text not in taken]
    return (remaining, shuffled(taken.values())) if remaining and len(taken) >= needed else (sources, humans)


def calibration_rows(records: Iterable[Record], config: Config) -> list[Record]:
    """The human rows that are no sources."""
    human = {row.text: row for row in records if is_original(row) and not is_source(row, config.data.human_sources)}
    return shuffled(human.values())[: config.calibration.max_rows]


async def split_sources(sources: Sequence[Record], config: Config, are_flagged: AreFlagged) -> Split:
    data = config.data
    screen = are_flagged if data.flagged_only else None
    validation = await _first_flagged(validation_pool(sources, config), config.validation.sources, screen)
    document = _documents_of(sources)
    held_out = {document[source.text] for source in validation}
    training = [source for source in sources if document[source.text] not in held_out]
    training = [chunk for source in training for chunk in split_record(source, config.rollout)]
    if screen or data.max_sources:
        training = await _first_flagged(_stratified(training), data.max_sources or len(training), screen)
    if not training and screen:
        raise NothingFlaggedError("No source is left to train on: data.flagged_only is set, and no detector flags one.")
    if not training:
        raise UserError("No source is left to train on: validation holds out every text.")
    return Split(training, validation)


def validation_pool(sources: Sequence[Record], config: Config) -> list[Record]:
    """The sources that validation may use, most informative first. They come from a tenth of the documents."""
    if not config.validates:
        return []
    document = _documents_of(sources)
    first_of_each = {document[source.text]: source for source in reversed(shuffled(sources))}
    candidates = _most_informative_first(first_of_each.values(), config)
    documents = {document[source.text] for source in candidates[: len(candidates) // _DOCUMENTS_PER_HELD_OUT]}
    return _most_informative_first((source for source in sources if document[source.text] in documents), config)


def _documents_of(sources: Sequence[Record]) -> dict[str, str]:
    names = Documents()
    return {source.text: names.name(source) for source in shuffled(sources)}


async def _first_flagged(candidates: Iterable[Record], count: int, screen: AreFlagged | None) -> list[Record]:
    """The first `count` candidates that pass the screen, scored lazily. Human texts always pass, for their group."""
    chosen: list[Record] = []
    remaining = iter(candidates)
    while len(chosen) < count and (batch := list(islice(remaining, _SCREENED_AT_ONCE))):
        flags = await screen(batch) if screen else [True] * len(batch)
        chosen += compress(batch, (flag or row.label == "human" for row, flag in zip(batch, flags, strict=True)))
    return chosen[:count]


def _most_informative_first(sources: Iterable[Record], config: Config) -> list[Record]:
    """Interleaves the writer groups. Human texts go last, as evasion ignores them, unless `best_by` is the FPR gap."""
    by_group: dict[str | None, list[Record]] = defaultdict(list)
    for source in shuffled(sources):
        by_group[source.group].append(source)
    interleaved = [source for source in chain.from_iterable(zip_longest(*by_group.values())) if source]
    if config.validation.best_by == "fpr_gap":
        return interleaved
    return sorted(interleaved, key=lambda source: source.label == "human")


def _stratified(sources: Iterable[Record]) -> list[Record]:
    """Orders sources so that every prefix has each group's share, whichever rows validation has taken."""
    by_group: dict[tuple[bool, str | None], list[Record]] = defaultdict(list)
    for source in shuffled(sources):
        by_group[source.label == "human", source.group].append(source)
    placed = [((rank + 0.5) / len(rows), row) for rows in by_group.values() for rank, row in enumerate(rows)]
    return [row for _, row in sorted(placed, key=lambda entry: entry[0])]


def is_source(row: Record, human_sources: bool) -> bool:
    return row.label != "human" or (human_sources and row.group is not None)


def select_sources(records: Iterable[Record], human_sources: bool) -> list[Record]:
    sources = [row for row in records if is_source(row, human_sources)]
    if not sources:
        raise UserError(
            "The data has nothing to train on. Sources are rows labelled 'ai', unlabelled rows, "
            "and human rows with a group (unless data.human_sources is false)."
        )
    return sources


class PromptSchedule:
    """A step's prompts as a pure function of seed and step. Each epoch visits every source once."""

    def __init__(self, sources: Sequence[Record], config: Config) -> None:
        self._sources, self._config = sources, config
        self._epoch = -1
        self._order: list[Record] = []

    def __call__(self, step: int) -> list[Prompt]:
        seed, count = self._config.seed, self._config.trainer.groups_per_step
        samples = range(self._config.rollout.group_size)
        return [
            Prompt(self._source_at(position), tuple(derive_seed(seed, step, position, index) for index in samples))
            for position in range((step - 1) * count, step * count)
        ]

    def _source_at(self, position: int) -> Record:
        epoch, offset = divmod(position, len(self._sources))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, list(self._sources)
            random.Random(derive_seed(self._config.seed, "epoch", epoch)).shuffle(self._order)
        return self._order[offset]


@dataclass(frozen=True)
class RunSetup:
    calibration: Calibration
    split: Split


async def set_up_run(config: Config, sources: list[Record], human_rows: list[Record], detectors: Scorer) -> RunSetup:
    calibration = await calibrated(config, sources, human_rows, detectors)

    async def are_flagged(rows: Sequence[Record]) -> list[bool]:
        return [bool(flagged_by(scores, calibration)) for scores in await detector_scores(detectors, rows)]

    return RunSetup(calibration, await split_sources(sources, config, are_flagged))


def split_warnings(config: Config, sources: Sequence[Record], split: Split) -> Iterator[str]:
    in_data, in_training = (any(row.group == "esl" for row in rows) for rows in (sources, split.training))
    if config.reward.fairness_weight and in_data and not in_training:
        yield (
            "reward.fairness_weight does nothing, as no source of the group 'esl' is left to train on. "
            "See data.max_sources and validation.sources."
        )
