"""The training loop.

Step n (from 1) produces policy version n, and samples with exactly version max(0, n - 1 - max_staleness). A staleness
of 0 is synchronous, a higher one overlaps sampling with learning, and timing never changes a result.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from stealthrl.config import Config
from stealthrl.protocols import Learner, Reference, Result, Sampler, Scorer, together
from stealthrl.records import Adapter, Episode, EpisodeGroup, Group, Pair, Prompt, Reward, Row, Sample, TrainingState
from stealthrl.rewards.step_reward import Outcome, step_rewards
from stealthrl.scoring.thresholds import Calibration
from stealthrl.training.advantages import step_advantages
from stealthrl.training.setup import PromptSchedule
from stealthrl.training.swapping import Swapping
from stealthrl.training.validation import Validator

Advantages = dict[int, float]  # By the index of each sample that its group's update learns from.


@dataclass(frozen=True)
class Parts:
    sampler: Sampler
    scorer: Scorer
    reference: Reference
    learner: Learner
    calibration: Calibration
    validator: Validator | None = None
    swapping: Swapping | None = None  # With `rollout.word_swaps`.


@dataclass(frozen=True)
class JudgedGroup:
    group: Group
    rewards: list[Outcome]
    reference_logprobs: list[tuple[float, ...]]

    @property
    def totals(self) -> dict[int, float]:
        """The rewards by index. A sample whose scorer failed has none: a made-up one would move the baseline."""
        return {index: each.total for index, each in enumerate(self.rewards) if isinstance(each, Reward)}


@dataclass(frozen=True)
class StepResult:
    state: TrainingState
    groups: list[JudgedGroup]
    advantages: list[Advantages]
    learner_metrics: dict[str, float]
    validation: Row | None
    seconds: dict[str, float] = field(compare=False)  # By stage.


class Stopwatch:
    """Times each stage of a step from its first call to its last answer, waits for a busy process included."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._started: dict[str, float] = {}

    async def time(self, stage: str, call: Awaitable[Result]) -> Result:
        started = self._started.setdefault(stage, time.monotonic())
        result = await call
        self.seconds[stage] = time.monotonic() - started
        return result


async def train(
    config: Config, prompts: PromptSchedule, parts: Parts, state: TrainingState, on_step: Callable[[StepResult], None]
) -> None:
    trainer = config.trainer
    collecting: dict[int, asyncio.Task[tuple[list[JudgedGroup], Stopwatch]]] = {}
    try:
        for step in range(state.step + 1, trainer.max_steps + 1):
            for ahead in range(step, min(step + trainer.max_staleness, trainer.max_steps) + 1):
                if ahead not in collecting:
                    adapter = state.adapters[max(0, ahead - 1 - trainer.max_staleness)]
                    collecting[ahead] = asyncio.create_task(_collect(config, parts, ahead, prompts(ahead), adapter))
            groups, watch = await collecting.pop(step)
            if parts.swapping and parts.swapping.imitates(step):
                advantages = [Advantages() for _ in groups]
                episodes = [parts.swapping.to_imitate(judged.group, judged.totals) for judged in groups]
            else:
                advantages = _advantages(config, step, groups)
                episodes = list(map(_episodes, groups, advantages))
            update = await watch.time("learn", parts.learner.update(episodes, step))
            state = state.after(update.state, trainer.max_staleness)
            validation = None
            if parts.validator and parts.validator.is_due(step):
                validation = await watch.time("validate", parts.validator(state.learner.adapter))
            on_step(StepResult(state, groups, advantages, update.metrics, validation, watch.seconds))
    finally:
        for task in collecting.values():
            task.cancel()
        await asyncio.gather(*collecting.values(), return_exceptions=True)


async def _collect(
    config: Config, parts: Parts, step: int, prompts: list[Prompt], adapter: Adapter
) -> tuple[list[JudgedGroup], Stopwatch]:
    """Samples and scores a step's groups, one share of prompts per sampler. Rewards are normalised over them all."""
    watch = Stopwatch()
    shares = parts.sampler.shares(prompts)
    measured = await together(_measure(parts, step, share, adapter, watch) for share in shares)
    groups, samples, references = (list(chain(*column)) for column in zip(*measured, strict=True))
    rewards = iter(step_rewards(config, samples, parts.calibration))
    return [
        JudgedGroup(group, list(islice(rewards, len(group.completions))), logprobs)
        for group, logprobs in zip(groups, references, strict=True)
    ], watch


async def _measure(
    parts: Parts, step: int, prompts: Sequence[Prompt], adapter: Adapter, watch: Stopwatch
) -> tuple[list[Group], list[Sample], list[list[tuple[float, ...]]]]:
    groups = await watch.time("sample", parts.sampler.sample(prompts, adapter))
    if parts.swapping:
        groups = await watch.time("score", parts.swapping.reduced(groups))
    sampled = [(group.source, completion) for group in groups for completion in group.completions]
    pairs = [Pair(source.text, completion.text) for source, completion in sampled]
    is_imitated = parts.swapping and parts.swapping.imitates(step)  # Imitation has no KL term.
    of_reference = together(
        watch.time("reference", parts.reference.logprobs(group)) for group in groups if not is_imitated
    )
    scores, references = await together([watch.time("score", parts.scorer.score(pairs)), of_reference])
    samples = [
        Sample(source, completion.text, own, completion.finish_reason == "length", step)
        for (source, completion), own in zip(sampled, scores, strict=True)
    ]
    return groups, samples, references or [[] for _ in groups]


def _advantages(config: Config, step: int, groups: Sequence[JudgedGroup]) -> list[Advantages]:
    rewards = [list(judged.totals.values()) for judged in groups]
    found = step_advantages(config, step, rewards, [judged.group.source.group for judged in groups])
    return [
        {index: advantage for index, advantage in zip(judged.totals, own, strict=True) if advantage is not None}
        for judged, own in zip(groups, found, strict=True)
    ]


def _episodes(judged: JudgedGroup, advantages: Advantages) -> EpisodeGroup:
    completions, references = judged.group.completions, judged.reference_logprobs
    episodes = (Episode(completions[index], references[index], advantage) for index, advantage in advantages.items())
    return EpisodeGroup(judged.group.prompt_ids, tuple(episodes))
