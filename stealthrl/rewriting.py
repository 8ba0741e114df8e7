"""Rewrites whole texts with a policy, which takes them a chunk at a time and may draw a refused chunk again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, TypedDict

from stealthrl.config import Config, RolloutConfig
from stealthrl.data.chunks import Chunk, chunks_for, joined
from stealthrl.errors import RunError
from stealthrl.hashing import derive_seed
from stealthrl.meaning.gate import checks
from stealthrl.meaning.verdicts import claim_key
from stealthrl.messages import counted
from stealthrl.protocols import Sampler, Scorer, together
from stealthrl.records import Adapter, Completion, Group, Pair, Prompt, Record, Score, ScoreFailure

_PROMPTS_PER_CALL = 256
_GATE_TO_KEEP = 0.5
_ALL_ENTAILED = {claim_key(0): 1.0}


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
        pairs = zip(sources, texts, strict=True)
        stayed = [chunk.text in text for source, text in pairs for chunk in chunks_for(source.text, rollout)]
        if rollout.draws == 1 or not any(stayed):
            return None
        return (
            f"{sum(stayed):,} of {counted(len(stayed), 'chunk')} stayed unchanged, as the gate refused all "
            f"{rollout.draws} draws. With rollout.draws=1 every draw is kept, whatever it does to the meaning."
        )

    def identity(self) -> str:
        """All that decides a rewrite, but its source and its seed."""
        model = self.config.model
        keys = {"prompt", "system_prompt", "temperature", "max_new_tokens"}
        # Stored caches were keyed without these two, so they count only where they differ from their defaults.
        cutting = self.config.rollout.model_dump(include={"part_words", "max_prompt_tokens"}, exclude_defaults=True)
        sampling = self.config.rollout.model_dump(include=keys) | cutting
        if (draws := self.config.rollout.draws) > 1:
            sampling |= {"draws": draws, "gate": self.config.revisions[self.config.semantic.entailment_model]}
        return repr((self.config.revisions[model.name], model.dtype, sampling, self.adapter and self.adapter.id))


def rewrite_seeds(source: Record, seed: int, count: int = 1) -> tuple[int, ...]:
    """A seed for each rewrite of a source. None depends on the rows around it, or on `count`."""
    return tuple(derive_seed(seed, source.id, source.text, index) for index in range(count))


async def rewrite(
    sampler: Sampler, gate: Scorer, prompts: Sequence[Prompt], adapter: Adapter | None, rollout: RolloutConfig
) -> list[list[Rewrite]]:
    """For each prompt, a rewrite for each of its seeds. `gate` is asked only if `rollout.draws` is above 1."""
    cut = [chunks_for(prompt.source.text, rollout) for prompt in prompts]
    asked = [
        Prompt(replace(prompt.source, text=chunk.text), tuple(_seed_of_chunk(seed, index) for seed in prompt.seeds))
        for prompt, chunks in zip(prompts, cut, strict=True)
        for index, chunk in enumerate(chunks)
    ]
    if rollout.draws > 1:
        by_chunk = iter(await _draw_until_kept(sampler, gate, asked, adapter, rollout.draws))
    else:
        groups = await _sample_in_rounds(sampler, asked, adapter)
        by_chunk = iter([[_as_rewrite(each) for each in group.completions] for group in groups])
    return [[_whole(chunks, of_seed) for of_seed in zip(*islice(by_chunk, len(chunks)), strict=True)] for chunks in cut]


async def _draw_until_kept(
    sampler: Sampler, gate: Scorer, prompts: Sequence[Prompt], adapter: Adapter | None, draws: int
) -> list[list[Rewrite]]:
    """For each seed of each chunk, the first draw that the gate keeps, or else the chunk as it is."""
    kept: list[dict[int, Rewrite]] = [{} for _ in prompts]
    for draw in range(draws):
        left = {n: [seed for seed in each.seeds if seed not in kept[n]] for n, each in enumerate(prompts)}
        left = {n: seeds for n, seeds in left.items() if seeds}
        asked = [Prompt(prompts[n].source, tuple(derive_seed(s, "draw", draw) for s in left[n])) for n in left]
        completions = [each for group in await _sample_in_rounds(sampler, asked, adapter) for each in group.completions]
        places = [(n, seed) for n, seeds in left.items() for seed in seeds]
        drawn = [(prompts[n].source.text, _as_rewrite(each)) for (n, _), each in zip(places, completions, strict=True)]
        for (n, seed), (_, made), is_kept in zip(places, drawn, await _are_kept(gate, drawn), strict=True):
            if is_kept:
                kept[n][seed] = made
    return [
        [own.get(seed, {"text": prompt.source.text, "finish_reason": "stop"}) for seed in prompt.seeds]
        for prompt, own in zip(prompts, kept, strict=True)
    ]


async def _are_kept(gate: Scorer, drawn: Sequence[tuple[str, Rewrite]]) -> list[bool]:
    """Whether the gate keeps each rewrite of a source. Its model reads only those that its rules let through."""
    cases = [(Pair(source, made["text"]), made["finish_reason"] == "length") for source, made in drawn]
    hopeful = [case for case in dict.fromkeys(cases) if _passes(*case, _ALL_ENTAILED)]
    scores = await gate.score([pair for pair, _ in hopeful]) if hopeful else []
    kept = {case for case, by_name in zip(hopeful, scores, strict=True) if _passes(*case, *by_name.values())}
    return [case in kept for case in cases]


def _passes(pair: Pair, is_cut_off: bool, score: Score) -> bool:
    if isinstance(score, ScoreFailure):
        raise RunError(f"The gate failed on the text {pair.text[:60]!r}. {score.reason}")
    return score is not None and math.prod(checks(pair, is_cut_off, score).values()) >= _GATE_TO_KEEP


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


def _as_rewrite(completion: Completion) -> Rewrite:
    return {"text": completion.text, "finish_reason": completion.finish_reason}


def _whole(chunks: Sequence[Chunk], rewrites: Sequence[Rewrite]) -> Rewrite:
    is_cut_off = any(each["finish_reason"] == "length" for each in rewrites)
    text = joined(chunks, [each["text"] for each in rewrites])
    return {"text": text, "finish_reason": "length" if is_cut_off else "stop"}
