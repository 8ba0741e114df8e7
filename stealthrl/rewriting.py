"""Rewrites whole texts with a policy, which takes them a chunk at a time and may draw a refused chunk again."""

import math
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, TypedDict

from stealthrl.config import Config, RolloutConfig
from stealthrl.data.chunks import Chunk, chunks_for, joined
from stealthrl.gatekeeper import Gatekeeper
from stealthrl.hashing import derive_seed
from stealthrl.meaning.gate import KEPT_FROM, entailment_check, keeps_meaning, text_checks
from stealthrl.meaning.swaps import Swap, with_swaps
from stealthrl.messages import counted
from stealthrl.protocols import Gate, Sampler, together
from stealthrl.records import Adapter, Completion, Group, Pair, Prompt, Record
from stealthrl.word_swaps import added, rarest_first, sure_swaps

_PROMPTS_PER_CALL = 256
_SAMPLES_PER_CALL = 2048

_Place = tuple[int, int]  # The number of a prompt, and one of its seeds.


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

    def chunks_left(self, sources: Sequence[Record], texts: Sequence[str]) -> str | None:
        """Says how many chunks of these rewrites stayed as they were for want of a draw that passed, if any did."""
        rollout = self.config.rollout
        if not rollout.asks_gate:
            return None
        pairs = zip(sources, texts, strict=True)
        stayed = [chunk.text in text for source, text in pairs for chunk in chunks_for(source.text, rollout)]
        if not any(stayed):
            return None
        return (
            f"{sum(stayed):,} of {counted(len(stayed), 'chunk')} stayed unchanged, as the gate kept nothing of "
            f"{counted(rollout.draws, 'draw')}."
        )

    def identity(self) -> str:
        """All that decides a rewrite, but its source and its seed."""
        model = self.config.model
        keys = {"prompt", "system_prompt", "temperature", "max_new_tokens"}
        # Stored caches were keyed without these two, so they count only where they differ from their defaults.
        cutting = self.config.rollout.model_dump(include={"part_words", "max_prompt_tokens"}, exclude_defaults=True)
        sampling = self.config.rollout.model_dump(include=keys) | cutting
        if self.config.rollout.asks_gate:
            sampling |= self.config.rollout.model_dump(include={"draws", "word_swaps"})
            sampling["gate"] = self.config.revisions[self.config.semantic.entailment_model]
        return repr((self.config.revisions[model.name], model.dtype, sampling, self.adapter and self.adapter.id))


def rewrite_seeds(source: Record, seed: int, count: int = 1) -> tuple[int, ...]:
    """A seed for each rewrite of a source. None depends on the rows around it, or on `count`."""
    return tuple(derive_seed(seed, source.id, source.text, index) for index in range(count))


async def rewrite(
    sampler: Sampler, gate: Gate, prompts: Sequence[Prompt], adapter: Adapter | None, rollout: RolloutConfig
) -> list[list[Rewrite]]:
    """For each prompt, a rewrite for each of its seeds. `gate` is asked only if `rollout.asks_gate`."""
    cut = [chunks_for(prompt.source.text, rollout) for prompt in prompts]
    asked = [
        Prompt(replace(prompt.source, text=chunk.text), tuple(_seed_of_chunk(seed, index) for seed in prompt.seeds))
        for prompt, chunks in zip(prompts, cut, strict=True)
        for index, chunk in enumerate(chunks)
    ]
    if rollout.asks_gate:
        draw = _draw_swaps if rollout.word_swaps else _draw_until_kept
        kept = await draw(sampler, gate, asked, adapter, rollout.draws)
        by_chunk = (
            [Rewrite(text=kept.get((n, seed), each.source.text), finish_reason="stop") for seed in each.seeds]
            for n, each in enumerate(asked)
        )
    else:
        groups = await _sample_in_rounds(sampler, asked, adapter)
        by_chunk = ([_as_rewrite(each) for each in group.completions] for group in groups)
    return [[_whole(chunks, of_seed) for of_seed in zip(*islice(by_chunk, len(chunks)), strict=True)] for chunks in cut]


async def _draw_until_kept(
    sampler: Sampler, gate: Gate, prompts: Sequence[Prompt], adapter: Adapter | None, draws: int
) -> dict[_Place, str]:
    """The first draw that the gate keeps, wherever there is one."""
    kept: dict[_Place, str] = {}
    of_chunks = Gatekeeper(gate.sentences)
    for draw in range(draws):
        drawn = await _draw(sampler, prompts, adapter, draw, kept)
        passing = await _passing(of_chunks, drawn.values())
        kept |= {place: pair.text for place, pair in drawn.items() if pair in passing}
    return kept


async def _draw_swaps(
    sampler: Sampler, gate: Gate, prompts: Sequence[Prompt], adapter: Adapter | None, draws: int
) -> dict[_Place, str]:
    """Pools the swaps of all draws, and adds them one at a time where the gate still keeps the chunk."""
    untried = await _pooled_swaps(sampler, Gatekeeper(gate.swaps), prompts, adapter, draws)
    kept, of_chunks = {place: list[Swap]() for place in untried}, Gatekeeper(gate.sentences)
    while any(untried.values()):
        tried = {}
        for place, queue in untried.items():
            source = prompts[place[0]].source.text
            if swaps := _with_next_swap(source, kept[place], queue):
                tried[place] = swaps, Pair(source, with_swaps(source, swaps))
        measured = await of_chunks.measures(pair for _, pair in tried.values())
        kept |= {place: swaps for place, (swaps, pair) in tried.items() if keeps_meaning(pair, measured[pair])}
    return {(n, seed): with_swaps(prompts[n].source.text, own) for (n, seed), own in kept.items()}


def _with_next_swap(source: str, kept: list[Swap], queue: deque[Swap]) -> list[Swap] | None:
    """Takes swaps from the queue until one can join those that are kept."""
    while queue:
        if (swaps := added(source, kept, [queue.popleft()])) != kept:
            return swaps
    return None


async def _pooled_swaps(
    sampler: Sampler, gate: Gatekeeper, prompts: Sequence[Prompt], adapter: Adapter | None, draws: int
) -> dict[_Place, deque[Swap]]:
    """A chunk's draws are sampled together, which is faster as they share its prompt. One cut off is left out."""
    asked = [
        Prompt(each.source, tuple(derive_seed(seed, "draw", draw) for seed in each.seeds for draw in range(draws)))
        for each in prompts
    ]
    drawn = [
        ((n, prompts[n].seeds[at // draws]), Pair(group.source.text, completion.text))
        for n, group in enumerate(await _sample_in_rounds(sampler, asked, adapter))
        for at, completion in enumerate(group.completions)
        if completion.finish_reason == "stop"
    ]
    pooled = defaultdict[_Place, list[Swap]](list)
    for (place, _), swaps in zip(drawn, await sure_swaps(gate, [pair for _, pair in drawn]), strict=True):
        pooled[place] += swaps
    return {place: deque(rarest_first(swaps)) for place, swaps in pooled.items()}


async def _draw(
    sampler: Sampler, prompts: Sequence[Prompt], adapter: Adapter | None, draw: int, done: Container[_Place]
) -> dict[_Place, Pair]:
    """One more draw for each place that is not done. One that was cut off is left out."""
    left = {n: own for n, each in enumerate(prompts) if (own := [s for s in each.seeds if (n, s) not in done])}
    asked = [Prompt(prompts[n].source, tuple(derive_seed(s, "draw", draw) for s in left[n])) for n in left]
    return {
        (n, seed): Pair(group.source.text, completion.text)
        for n, group in zip(left, await _sample_in_rounds(sampler, asked, adapter), strict=True)
        for seed, completion in zip(left[n], group.completions, strict=True)
        if completion.finish_reason == "stop"
    }


async def _passing(gate: Gatekeeper, pairs: Iterable[Pair]) -> set[Pair]:
    """The pairs that the gate keeps. Its model reads only those that its other checks let through."""
    factors = {pair: math.prod(text_checks(pair, cut_off=False).values()) for pair in pairs}
    measured = await gate.measures(pair for pair, factor in factors.items() if factor >= KEPT_FROM)
    return {
        pair
        for pair, measures in measured.items()
        if measures is not None and factors[pair] * entailment_check(measures) >= KEPT_FROM
    }


async def _sample_in_rounds(sampler: Sampler, prompts: Sequence[Prompt], adapter: Adapter | None) -> list[Group]:
    """Rounds keep the many chunks of a long document from outlasting the deadline of a call."""
    samples = max((len(prompt.seeds) for prompt in prompts), default=1)
    groups, at_once = [], min(_PROMPTS_PER_CALL, math.ceil(_SAMPLES_PER_CALL / samples)) * sampler.replicas
    for start in range(0, len(prompts), at_once):
        shares = sampler.shares(prompts[start : start + at_once])
        replies = await together(sampler.sample(share, adapter) for share in shares)
        groups += [group for reply in replies for group in reply]
    return groups


def _seed_of_chunk(seed: int, index: int) -> int:
    return derive_seed(seed, index) if index else seed


def _as_rewrite(completion: Completion) -> Rewrite:
    return {"text": completion.text, "finish_reason": completion.finish_reason}


def _whole(chunks: Sequence[Chunk], rewrites: Sequence[Rewrite]) -> Rewrite:
    is_cut_off = any(each["finish_reason"] == "length" for each in rewrites)
    text = joined(chunks, [each["text"] for each in rewrites])
    return {"text": text, "finish_reason": "length" if is_cut_off else "stop"}
