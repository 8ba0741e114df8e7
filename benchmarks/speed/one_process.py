"""A config's work with this project's own loop and classes, all in one process. Writes OUT/metrics.jsonl.

Beside `stealthrl train`, it shows what Ray, Serve and moving the weights between processes cost.
"""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

import typer

from actors.engines.choice import start_engine
from benchmarks.speed.work import DEVICE, Data, Preset, Settings, load_work, log_step
from learner.grpo import GrpoLearner
from learner.reference import ReferenceModel
from reward_serving.local import LocalScorers
from reward_serving.specs import reward_scorers
from stealthrl.calibration import without_data
from stealthrl.config.schema import Config
from stealthrl.models.hardware import keep_freed_memory
from stealthrl.records import Adapter, EpisodeGroup, Group, Pair, Prompt, Score, Update
from stealthrl.training.loop import Parts, StepResult, train
from stealthrl.training.state import TrainingState


class OneProcess:
    def __init__(self, config: Config) -> None:
        self._trainer = config.trainer
        self.engine, self.scorers = start_engine(config, DEVICE), LocalScorers(reward_scorers(config), DEVICE)
        self.reference, self.learner = ReferenceModel(config, DEVICE), GrpoLearner(config, DEVICE)

    def shares(self, prompts: Sequence[Prompt]) -> list[Sequence[Prompt]]:
        return [prompts]

    async def sample(self, prompts: Sequence[Prompt], adapter: Adapter | None) -> list[Group]:
        return self.engine.sample(prompts, adapter)

    async def score(self, pairs: Sequence[Pair]) -> list[dict[str, Score]]:
        return self.scorers.score(pairs)

    async def logprobs(self, group: Group) -> list[tuple[float, ...]]:
        return self.reference.logprobs(group)

    async def update(self, groups: Sequence[EpisodeGroup], step: int) -> Update:
        return self.learner.update(groups, self._trainer.learning_rate, self._trainer.kl_beta)


def main(out: Path, config: Preset = "bench", settings: Settings = None, data: Data = None) -> None:
    keep_freed_memory()
    work, prompts = load_work(config, settings, data)
    local = OneProcess(work)

    def log(result: StepResult) -> None:
        stages = {f"{stage}_s": seconds for stage, seconds in result.seconds.items()}
        log_step(out, step=result.state.step, **result.learner_metrics, **stages, elapsed_s=time.monotonic())

    parts = Parts(local, local, local, local, without_data(work))
    asyncio.run(train(work, prompts, parts, TrainingState(local.learner.state()), log))


if __name__ == "__main__":
    typer.run(main)
