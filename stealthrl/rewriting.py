"""Rewrites whole texts with a policy, which takes them a chunk at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, TypedDict

from stealthrl.config import Config, RolloutConfig
from stealthrl.data.chunks import Chunk, chunks_for, joined
from stealthrl.hashing import derive_seed
from stealthrl.protocols import Sampler, together
from stealthrl.records import Adapter, Completion, Group, Prompt, Record

_PROMPTS_PER_CALL = 256


class Rewrite(TypedDict):
    text: str
    finish_reason: Literal["stop", "length"]


@dataclass(frozen=True)
class Policy:
    """A model with its prompt, and a run's adapter unless it is untrained."""

    config: Config
    adapter: Adapter | None

    @property
    def limit(self) -> str:
        """Where its rewrites are cut off, for messages."""
        tokens = self.config.rollout.max_new_tokens
        return f"rollout.max_new_tokens ({tokens})" if tokens else "over twice the length of the source"

    def identity(self) -> str:
        """All that decides a rewrite, but its source and its seed."""
        model = self.config.model
        keys = {"prompt", "system_prompt", "temperature", "max_new_tokens"}
        # Stored caches were keyed without these two, so they count only where they differ from their defaults.
        cutting = self.config.rollout.model_dump(include={"part_words", "max_prompt_tokens"}, exclude_defaults=True)
        sampling = self.config.rollout.model_dump(include=keys) | cutting
        return repr((self.config.revisions[model.name], model.dtype, sampling, self.adapter and self.adapter.id))


def rewrite_seeds(source: Record, seed: int, count: int = 1) -> tuple[int, ...]:
    """A seed for each rewrite of a source. None depends on the rows around it, or on `count`."""
    return tuple(derive_seed(seed, source.id, source.text, index) for index in range(count))


async def rewrite(
    sampler: Sampler, prompts: Sequence[Prompt], adapter: Adapter | None, rollout: RolloutConfig
) -> list[list[Rewrite]]:
    """For each prompt, a rewrite for each of its seeds."""
    cut = [chunks_for(prompt.source.text, rollout) for prompt in prompts]
    asked = [
        Prompt(replace(prompt.source, text=chunk.text), tuple(_seed_of_chunk(seed, index) for seed in prompt.seeds))
        for prompt, chunks in zip(prompts, cut, strict=True)
        for index, chunk in enumerate(chunks)
    ]
    by_chunk = (group.completions for group in await _sample_in_rounds(sampler, asked, adapter))
    return [[_whole(chunks, of_seed) for of_seed in zip(*islice(by_chunk, len(chunks)), strict=True)] for chunks in cut]


async def _sample_in_rounds(sampler: Sampler, prompts: Sequence[Prompt], adapter: Adapter | None) -> list[Group]:
    """Rounds keep the many chunks of a long document from outlasting the deadline of a call."""
    groups, at_once = [], _PROMPTS_PER_CALL * sampler.replicas
    for start in range(0, len(prompts), at_once):
        shares = sampler.shares(prompts[start : start + at_once])
        replies = await together(sampler.sample(share, adapter) for share in shares)
        groups += [group for reply in replies for group in reply]
    return groups


def _seed_of_chunk(seed: int, index: int) -> int:
    return derive_seed(seed, index) if index else seed


def _whole(chunks: Sequence[Chunk], completions: Sequence[Completion]) -> Rewrite:
    is_cut_off = any(each.finish_reason == "length" for each in completions)
    text = joined(chunks, [each.text for each in completions])
    return {"text": text, "finish_reason": "length" if is_cut_off else "stop"}
