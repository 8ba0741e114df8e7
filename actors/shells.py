"""The Ray actors: thin shells around classes that run without Ray.

Each imports its model code in `load`, after its threads are set, and so the driver need not import it at all.
"""

import logging
from collections.abc import Callable
from typing import Any

from stealthrl.allocation import Allocation
from stealthrl.config.schema import Config
from stealthrl.records import Adapter, EpisodeGroup, Group, LearnerState, Prompt, Update


class _Shell:
    def __init__(self, allocation: Allocation) -> None:
        allocation.claim_threads()
        self._allocation = allocation

    def apply(self, func: Callable[..., Any], **arguments: Any) -> Any:
        """RLlib's actor manager makes every call through this method."""
        try:
            return func(self, **arguments)
        except Exception:
            logging.exception("The call failed.")  # The user sees one line; the log has the traceback.
            raise


class RolloutActor(_Shell):
    def load(self, config: Config) -> str:
        from actors.engines.choice import start_engine

        self._engine = start_engine(config, self._allocation.device)
        return self._engine.name

    def sample(self, prompts: list[Prompt], adapter: Adapter | None) -> list[Group]:
        return self._engine.sample(prompts, adapter)


class ReferenceActor(_Shell):
    def load(self, config: Config) -> None:
        from learner.reference import ReferenceModel

        self._reference = ReferenceModel(config, self._allocation.device)

    def logprobs(self, group: Group) -> list[tuple[float, ...]]:
        return self._reference.logprobs(group)


class LearnerActor(_Shell):
    def load(self, config: Config, state: LearnerState | None) -> LearnerState:
        from learner.grpo import GrpoLearner

        self._learner = GrpoLearner(config, self._allocation.device, state)
        return self._learner.state()

    def update(self, groups: list[EpisodeGroup], learning_rate: float, kl_beta: float) -> Update:
        return self._learner.update(groups, learning_rate, kl_beta)
