"""Which rows are rewritten in training, and in what order."""

import hashlib
import random
from collections.abc import Iterable, Sequence

from stealthrl.config.schema import Config
from stealthrl.errors import UserError
from stealthrl.records import Prompt, Record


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


def derive_seed(*parts: object) -> int:
    """Hashed, so that no two samples draw the same random numbers; it fits a signed 64-bit integer."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


class PromptSchedule:
    """A step's prompts as a pure function of seed and step. Each epoch visits every source once."""

    def __init__(self, sources: Sequence[Record], config: Config) -> None:
        self._sources = sources
        self._config = config
        self._epoch = -1
        self._order: list[Record] = []

    def __call__(self, step: int) -> list[Prompt]:
        seed, count = self._config.seed, self._config.trainer.groups_per_step
        prompts = []
        for position in range((step - 1) * count, step * count):
            samples = range(self._config.rollout.group_size)
            seeds = tuple(derive_seed(seed, step, position, index) for index in samples)
            prompts.append(Prompt(self._source_at(position), seeds))
        return prompts

    def _source_at(self, position: int) -> Record:
        epoch, offset = divmod(position, len(self._sources))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, list(self._sources)
            random.Random(derive_seed(self._config.seed, "epoch", epoch)).shuffle(self._order)
        return self._order[offset]
