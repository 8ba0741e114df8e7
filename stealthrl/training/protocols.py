"""The four parts that the loop knows."""

from collections.abc import Sequence
from typing import Protocol

from stealthrl.records import Adapter, EpisodeGroup, Group, Pair, Prompt, Score, Update


class Sampler(Protocol):
    def shares(self, prompts: Sequence[Prompt]) -> list[Sequence[Prompt]]:
        """The prompts, in order, as runs that can be sampled side by side."""

    async def sample(self, prompts: Sequence[Prompt], adapter: Adapter | None) -> list[Group]:
        """A group for each prompt, in order, from exactly this adapter; None is the base model."""


class Scorer(Protocol):
    async def score(self, pairs: Sequence[Pair]) -> list[dict[str, Score]]:
        """For each pair, its raw scores by the name of their scorer."""


class Reference(Protocol):
    async def logprobs(self, group: Group) -> list[tuple[float, ...]]:
        """For each completion, the base model's log-prob of each token."""


class Learner(Protocol):
    async def update(self, groups: Sequence[EpisodeGroup], step: int) -> Update:
        """Learns from the groups, which makes policy version `step`."""
