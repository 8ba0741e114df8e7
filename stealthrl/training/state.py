"""The state of a run between two steps. The driver owns it; every other process can be replaced."""

from dataclasses import dataclass

from stealthrl.records import Adapter, LearnerState


@dataclass(frozen=True)
class TrainingState:
    learner: LearnerState
    earlier: tuple[Adapter, ...] = ()  # The older versions that coming steps still sample with.

    @property
    def step(self) -> int:
        return self.learner.adapter.version

    @property
    def adapters(self) -> dict[int, Adapter]:
        return {adapter.version: adapter for adapter in (*self.earlier, self.learner.adapter)}

    def after(self, learner: LearnerState, max_staleness: int) -> "TrainingState":
        oldest = learner.adapter.version - max_staleness
        return TrainingState(learner, tuple(adapter for version, adapter in self.adapters.items() if version >= oldest))
