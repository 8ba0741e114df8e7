"""Rewrites whole texts with a policy that takes them a part at a time."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal, TypedDict

from stealthrl.config.policy import RolloutConfig
from stealthrl.data.parts import Part, joined, parts_for
from stealthrl.data.sources import derive_seed
from stealthrl.records import Adapter, Completion, Group, Prompt

SampleGroups = Callable[[Sequence[Prompt], Adapter | None], Awaitable[list[Group]]]


class Rewrite(TypedDict):
    text: str
    finish_reason: Literal["stop", "length"]


async def rewrite(
    sample: SampleGroups, prompts: Sequence[Prompt], adapter: Adapter | None, rollout: RolloutConfig
) -> list[list[Rewrite]]:
    """For each prompt, a rewrite for each of its seeds."""
    cut = [parts_for(prompt.source.text, rollout) for prompt in prompts]
    asked = [
        Prompt(replace(prompt.source, text=part.text), tuple(_seed_of_part(seed, index) for seed in prompt.seeds))
        for prompt, parts in zip(prompts, cut, strict=True)
        for index, part in enumerate(parts)
    ]
    by_part = (group.completions for group in await sample(asked, adapter))
    return [[_whole(parts, of_seed) for of_seed in zip(*islice(by_part, len(parts)), strict=True)] for parts in cut]


def _seed_of_part(seed: int, index: int) -> int:
    return derive_seed(seed, index) if index else seed


def _whole(parts: Sequence[Part], completions: Sequence[Completion]) -> Rewrite:
    is_cut_off = any(each.finish_reason == "length" for each in completions)
    return {
        "text": joined(parts, [each.text for each in completions]),
        "finish_reason": "length" if is_cut_off else "stop",
    }
