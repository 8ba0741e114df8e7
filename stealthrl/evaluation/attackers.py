"""How strong a paraphraser is, so that a weak one's failure is never taken for a detector's robustness."""

from dataclasses import dataclass
from typing import Self

from stealthrl.messages import counted
from stealthrl.training.run_folder import RunFolder

# The `cpu` preset has 2,400, and its reward is still rising at this many. `demo` has 160.
ENOUGH_SAMPLES = 1000


@dataclass(frozen=True)
class Attacker:
    model: str
    samples: int = 0  # That it was trained on.
    against: tuple[str, ...] = ()

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        config = run.read_config()
        steps = len(run.metric_rows()) if run.metrics.exists() else config.trainer.max_steps  # A job gets no logs.
        samples = steps * config.trainer.groups_per_step * config.rollout.group_size
        return cls(config.model.name, samples, tuple(each.name for each in config.reward.scored_detectors))

    @property
    def is_weak(self) -> bool:
        return self.samples < ENOUGH_SAMPLES or not self.against

    @property
    def training(self) -> str:
        against = ", ".join(self.against) or "no detector"
        return f"trained against {against} on {counted(self.samples, 'sample')}" if self.samples else "untrained"

    @property
    def caveat(self) -> str:
        if self.is_weak:
            return "That is a weak attacker, so low evasion by it is no evidence that a detector is robust."
        return "A larger model or a longer run may get more past."

    def __str__(self) -> str:
        return f"{self.model}, {self.training}"
