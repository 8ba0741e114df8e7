"""Turns each step into metrics, samples, checkpoints, warnings and, at the end, the report."""

import time
from collections.abc import Mapping
from typing import Any

from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from tensorboardX import SummaryWriter

from stealthrl.config.schema import Config
from stealthrl.files import append_rows
from stealthrl.records import Adapter, Row
from stealthrl.training.loop import StepResult
from stealthrl.training.report import write_report
from stealthrl.training.run_folder import RunFolder
from stealthrl.training.state import TrainingState
from stealthrl.training.step_rows import entropy, sample_rows, spreads
from stealthrl.training.symptoms import symptoms
from stealthrl.training.validation import best_row
from stealthrl_jobs.console import warn
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.progress import Progress, show_validation


class Recorder:
    def __init__(
        self, config: Config, destination: Destination, state: TrainingState | None, started_at: float
    ) -> None:
        self._config = config
        self._destination = destination
        self.folder = RunFolder(destination.folder)
        self._state = state
        self.folder.cut_logs(state.step if state else 0)
        self._metrics = self.folder.metric_rows()
        self._started_at = started_at - (self._metrics[-1]["elapsed_s"] if self._metrics else 0.0)
        self._warned_of: set[str] = set()
        self._events: SummaryWriter | None = None

    def begin(self) -> None:
        self._progress = Progress(self._config.trainer.max_steps)
        # TensorBoard drops what an earlier file has from `purge_step` on, as the logs here are cut.
        self._events = SummaryWriter(str(self.folder.path.absolute()), purge_step=len(self._metrics) + 1, flush_secs=10)

    def record(self, result: StepResult) -> None:
        samples = list(sample_rows(result))
        scored = [sample for sample in samples if sample["reward"] is not None]
        metrics = {
            "step": result.state.step,
            **_means(scored),
            **spreads(scored),
            "entropy": entropy(result),
            **result.learner_metrics,
            "failed_samples": len(samples) - len(scored),
            "policy_version": result.groups[0].group.policy_version,
            **{f"{stage}_s": round(seconds, 2) for stage, seconds in result.seconds.items()},
            "elapsed_s": round(time.monotonic() - self._started_at, 2),
        }
        self.folder.log_step(metrics, samples)
        self._metrics.append(metrics)
        self._add_events("train", metrics)
        self._progress.show(metrics, max(scored, key=lambda sample: sample["reward"]))
        if result.validation:
            self.record_validation(result.validation, result.state.learner.adapter)
        self._state = result.state
        # After a validation too, so that best/ is never of a step that a resumed run has yet to take.
        if result.validation or result.state.step % self._config.trainer.save_steps == 0:
            self.folder.save(result.state, self._config)
            self._destination.try_to_publish()
        if failures := [sample["failure"] for sample in samples if sample["reward"] is None]:
            warn(f"Left out {len(failures)} of the step's samples, which could not be scored. {failures[0]}")
        for name, message in symptoms(self._config, self._metrics).items():
            if name not in self._warned_of:
                self._warned_of.add(name)
                warn(message)

    def record_validation(self, row: Row, adapter: Adapter) -> None:
        append_rows(self.folder.validation, [row])
        self._add_events("validation", row)
        is_best = best_row(self.folder.validation_rows(), self._config.validation.best_by) == row
        if is_best:
            self.folder.save_best(adapter)
        show_validation(row, is_best)
        if not row["step"]:  # Or it would count as part of the first step, and as that of every step to come.
            self._progress.start_clock()

    def close(self) -> None:
        """Saves the last whole step, however training ended."""
        if self._state is not None:
            self.folder.save(self._state, self._config)
            self._destination.try_to_publish()  # Before the report: a stopped job may have only seconds left.
        if self._events:
            self._events.close()
        if self._state is not None:
            write_report(self.folder, self._config)
            self._destination.publish()

    def _add_events(self, section: str, row: Mapping[str, Any]) -> None:
        for name, value in row.items():
            if self._events and name != "step" and isinstance(value, int | float):
                self._events.add_scalar(f"{section}/{name}", value, row["step"])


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
