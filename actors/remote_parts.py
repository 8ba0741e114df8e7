"""The loops' sampler, reference and learners, each backed by a pool of actors."""

import asyncio
import math
from collections.abc import Sequence

import ray
from ray.rllib.utils.schedules.scheduler import Scheduler

from actors.pool import ActorPool
from actors.shells import DetectorActor, LearnerActor, ReferenceActor, RolloutActor
from stealthrl.allocation import Allocation
from stealthrl.config.schema import Config
from stealthrl.models.hub import ModelRef
from stealthrl.records import Adapter, Batch, EpisodeGroup, Group, LearnerState, Prompt, Update

_PROMPTS_PER_CALL = 256


class RolloutPool:
    def __init__(self, config: Config, allocation: Allocation) -> None:
        self._size = allocation.replicas
        self._pool = ActorPool(RolloutActor, allocation, config.deadlines, lambda: {"config": config})
        self._stored: tuple[Adapter | None, ray.ObjectRef] | None = None

    async def start(self) -> str:
        """Returns the name of the engine."""
        return " and ".join(sorted(set(await self._pool.start(self._size))))

    def stop(self) -> None:
        self._pool.stop()

    def shares(self, prompts: Sequence[Prompt]) -> list[Sequence[Prompt]]:
        size = math.ceil(len(prompts) / self._size)
        return [prompts[start : start + size] for start in range(0, len(prompts), size)]

    async def sample(self, prompts: Sequence[Prompt], adapter: Adapter | None) -> list[Group]:
        # Every call names its adapter, so no actor can be behind. The object store sends it to each host once.
        if self._stored is None or self._stored[0] is not adapter:
            self._stored = adapter, ray.put(adapter)
        return await self._pool.call("sample", prompts=prompts, adapter=self._stored[1])

    async def sample_on_all(self, prompts: Sequence[Prompt], adapter: Adapter | None) -> list[Group]:
        """In rounds, so that the many parts of a long document do not outlast the deadline of a call."""
        groups, at_once = [], _PROMPTS_PER_CALL * self._size
        for start in range(0, len(prompts), at_once):
            shares = self.shares(prompts[start : start + at_once])
            replies = await asyncio.gather(*(self.sample(share, adapter) for share in shares))
            groups += [group for reply in replies for group in reply]
        return groups


class ReferencePool:
    def __init__(self, config: Config, allocation: Allocation) -> None:
        self._size = allocation.replicas
        self._pool = ActorPool(ReferenceActor, allocation, config.deadlines, lambda: {"config": config})

    async def start(self) -> None:
        await self._pool.start(self._size)

    def stop(self) -> None:
        self._pool.stop()

    async def logprobs(self, group: Group) -> list[tuple[float, ...]]:
        return await self._pool.call("logprobs", group=group)


class RemoteLearner:
    """Keeps the state after each update. A lost learner is ended first, and its successor starts from that state,
    so an update that is sent again is still applied exactly once."""

    def __init__(self, config: Config, allocation: Allocation, state: LearnerState | None) -> None:
        self._state = state
        self._pool = ActorPool(
            LearnerActor, allocation, config.deadlines, lambda: {"config": config, "state": self._state}
        )
        self._learning_rate = Scheduler(fixed_value_or_schedule=config.trainer.learning_rate)
        self._kl_beta = Scheduler(fixed_value_or_schedule=config.trainer.kl_beta)

    async def start(self) -> LearnerState:
        (state,) = await self._pool.start(1)  # It starts any other ranks itself.
        self._state = state
        return state

    def stop(self) -> None:
        self._pool.stop()

    async def update(self, groups: Sequence[EpisodeGroup], step: int) -> Update:
        learning_rate, kl_beta = (float(schedule.update(step)) for schedule in (self._learning_rate, self._kl_beta))
        update = await self._pool.call("update", groups=groups, learning_rate=learning_rate, kl_beta=kl_beta)
        self._state = update.state
        return update


class RemoteTuner:
    """Fine-tunes a detector, and outlives its actor as `RemoteLearner` does."""

    def __init__(
        self,
        config: Config,
        allocation: Allocation,
        base: ModelRef,
        signs: tuple[float, ...],
        state: LearnerState | None,
    ) -> None:
        self.state = state
        arguments = {"config": config, "base": base, "signs": signs}
        self._pool = ActorPool(DetectorActor, allocation, config.deadlines, lambda: arguments | {"state": self.state})

    async def start(self) -> None:
        await self._pool.start(1)

    def stop(self) -> None:
        self._pool.stop()

    async def update(self, batches: Sequence[Batch]) -> tuple[LearnerState, list[float]]:
        state, losses = await self._pool.call("update", batches=batches)
        self.state = state
        return state, losses
