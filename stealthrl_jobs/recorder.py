"""Turns each step into metrics, samples, checkpoints and, at the end, the report."""

import time
from collections.abc import Iterator
from typing import Any

from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from stealthrl.config.schema import Config
from stealthrl.records import Reward
from stealthrl.training.loop import StepResult
from stealthrl.training.report import write_report
from stealthrl.training.run_folder import RunFolder
from stealthrl.training.state import TrainingState
from stealthrl_jobs.console import warn
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.progress import Progress


class Recorder:
    def __init__(
        self, config: Config, destination: Destination, state: TrainingState | None, started_at: float
    ) -> None:
        self._config = config
        self._destination = destination
        self._folder = RunFolder(destination.folder)
        self._state = state
        self._folder.cut_logs(state.step if state else 0)
        earlier = self._folder.metric_rows()
        self._started_at = started_at - (earlier[-1]["elapsed_s"] if earlier else 0.0)

    def begin(self) -> None:
        self._progress = Progress(self._config.trainer.max_steps)

    def record(self, result: StepResult) -> None:
        samples = list(_sample_rows(result))
        scored = [sample for sample in samples if sample["reward"] is not None]
        metrics = {
            "step": result.state.step,
            **_means(scored),
            **result.learner_metrics,
            "failed_samples": len(samples) - len(scored),
            "policy_version": result.groups[0].group.policy_version,
            **{f"{stage}_s": round(seconds, 2) for stage, seconds in result.seconds.items()},
            "elapsed_s": round(time.monotonic() - self._started_at, 2),
        }
        self._folder.log_step(metrics, samples)
        self._state = result.state
        if result.state.step % self._config.trainer.save_steps == 0:
            self._folder.save(result.state, self._config)
            self._destination.try_to_publish()
        self._progress.show(metrics, max(scored, key=lambda sample: sample["reward"]))
        if failures := [sample["failure"] for sample in samples if sample["reward"] is None]:
            warn(f"{len(failures)} of the step's samples could not be scored and were left out. {failures[0]}")

    def close(self) -> None:
        """Saves the last whole step, however training ended."""
        if self._state is not None:
            self._folder.save(self._state, self._config)
            self._destination.try_to_publish()  # Before the report: a stopped job may have only seconds left.
            write_report(self._folder, self._config)
            self._destination.publish()


def _sample_rows(result: StepResult) -> Iterator[dict[str, Any]]:
    for group_index, judged in enumerate(result.groups):
        source = judged.group.source
        for completion, reward in zip(judged.group.completions, judged.rewards, strict=True):
            row = {
                "step": result.state.step,
                "group_index": group_index,
                "id": source.id,
                "source": source.text,
                "text": completion.text,
                "tokens": len(completion.token_ids),
                "finish_reason": completion.finish_reason,
                "policy_version": judged.group.policy_version,
            }
            if isinstance(reward, Reward):
                yield row | {"reward": reward.total, "terms": reward.terms}
            else:
                yield row | {"reward": None, "failure": reward.reason}


def _means(samples: list[dict[str, Any]]) -> dict[str, float]:
    logger = MetricsLogger(root=True)
    for sample in samples:
        cut_off = float(sample["finish_reason"] == "length")
        values = {
            "reward": sample["reward"],
            **sample["terms"],
            "completion_length": sample["tokens"],
            "cut_off": cut_off,
        }
        for name, value in values.items():
            logger.log_value(name, value, reduce="mean")  # Its default is a moving average.
    return {name: float(mean) for name, mean in logger.peek().items()}
