"""Training with `rollout.word_swaps`: rewards are for the swaps that are kept, and the warm start pools a group's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stealthrl.config import Config
from stealthrl.gatekeeper import Gatekeeper
from stealthrl.meaning.swaps import Swap, swapped_words, with_swaps
from stealthrl.models.chat import Chat
from stealthrl.protocols import Scorer
from stealthrl.records import Episode, EpisodeGroup, Group, Pair
from stealthrl.word_swaps import added, rarest_first, sure_swaps


class Swapping:
    def __init__(self, config: Config, gate: Scorer) -> None:
        self._gate, self._chat = gate, Chat(config)
        self._warm_start_steps = config.trainer.warm_start_steps

    def imitates(self, step: int) -> bool:
        return step <= self._warm_start_steps

    async def reduced(self, groups: Sequence[Group]) -> list[Group]:
        """The groups, in which each completion's text is its source with the swaps that are kept. Its tokens stay."""
        pairs = [Pair(group.source.text, each.text) for group in groups for each in group.completions]
        found = zip(pairs, await sure_swaps(Gatekeeper(self._gate, skips_failures=True), pairs), strict=True)
        texts = (with_swaps(source, added(source, [], rarest_first(swaps))) for (source, _), swaps in found)
        return [
            replace(group, completions=tuple(replace(each, text=next(texts)) for each in group.completions))
            for group in groups
        ]

    def to_imitate(self, group: Group, rewards: Mapping[int, float]) -> EpisodeGroup:
        """One text with the swaps of all but the worst samples, best first.

        An untrained model's sample seldom has a swap that is kept, which leaves GRPO almost nothing to learn from.
        """
        source, swaps = group.source.text, list[Swap]()
        for index in sorted(rewards, key=lambda index: -rewards[index]):
            if rewards[index] > min(rewards.values()):
                swaps = added(source, swaps, [*swapped_words(Pair(source, group.completions[index].text))])
        written = self._chat.as_completion(with_swaps(source, swaps))
        return EpisodeGroup(group.prompt_ids, (Episode(written, (), 1.0),) if swaps else (), is_sampled=False)
