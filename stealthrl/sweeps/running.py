"""Trains a sweep's runs on a backend, and keeps its report current. If a run fails, the others go on."""

import logging
import time
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from stealthrl.errors import RunError, UserError, one_line
from stealthrl.messages import counted, log, say, warn
from stealthrl.protocols import Backend, Output, together
from stealthrl.records import Record
from stealthrl.sweeps.definition import Sweep
from stealthrl.sweeps.folder import Run, SweepFolder
from stealthrl.sweeps.report import write_report
from stealthrl.training.plan import TrainingPlan
from stealthrl.training.session import run_training

_current_run: ContextVar[Run | None] = ContextVar("run", default=None)


class SweepRunner:
    def __init__(self, sweep: Sweep, rows: Sequence[Record], backend: Backend, output: Output, parallel: int) -> None:
        self._sweep, self._records, self._backend, self._output = sweep, rows, backend, output
        self._folder, self._parallel = SweepFolder(output.folder), parallel
        self._runs = self._folder.runs(sweep)
        self._waiting = [run for run in self._runs if not run.is_finished()]
        self._failures: dict[str, str] = {}

    def run(self) -> dict[str, Any]:
        """Trains the unfinished runs, and returns what summary.json holds. The report is written even on failure."""
        output, of_all = self._output, f"of {counted(len(self._runs), 'run')}"
        to_go_on = f"To go on, repeat the command with --resume --out {output.name}"
        say(f"Sweeping in {output.name}: {len(self._waiting)} {of_all} to do.")
        log.addFilter(self._copy_to_log)
        try:
            self._backend.run(self._train_all())
        except BaseException:
            say(f"{sum(run.is_finished() for run in self._runs)} {of_all} finished. {to_go_on}")
            raise
        finally:
            log.removeFilter(self._copy_to_log)
        if self._failures:
            name, reason = next(iter(self._failures.items()))
            raise RunError(f"{len(self._failures)} {of_all} failed, the first being '{name}'. {reason}\n{to_go_on}")
        return self._summary

    async def _train_all(self) -> None:
        remaining = iter(self._waiting)  # Shared: each task takes the next run that waits.

        async def work() -> None:
            for run in remaining:
                await self._train(run)
                if run is not self._waiting[-1]:  # An interim report, in case the sweep is killed.
                    write_report(self._folder, self._sweep, self._failures)
                    self._output.try_to_publish()

        try:
            await together(work() for _ in range(self._parallel))
        finally:  # Here, and not in the caller's thread, a second Ctrl-C cannot cut it short.
            self._output.try_to_publish()  # Before the report: a stopped job may have only seconds left.
            self._summary = write_report(self._folder, self._sweep, self._failures)
            say(self._summary["finding"])
            self._output.publish()

    async def _train(self, run: Run) -> None:
        say(f"Run {self._waiting.index(run) + 1} of {len(self._waiting)}: {run.name}", "bold cyan")
        output = self._output.subfolder(run.folder.path.relative_to(self._folder.path).as_posix())
        _current_run.set(run)
        twin = next((each.folder for each in self._runs if each.starts_like(run) and each.is_finished()), None)
        try:
            plan = TrainingPlan.of(run.config, self._records)
            await run_training(plan, self._backend, output, time.monotonic(), twin)
        except Exception as error:
            self._failures[run.name] = str(error) if isinstance(error, RunError | UserError) else one_line(error)
            warn(f"Run '{run.name}' failed, and the others go on. {self._failures[run.name]}")
        _current_run.set(None)

    def _copy_to_log(self, record: logging.LogRecord) -> bool:
        """Copies a run's messages to its own log file, and prefixes its name if runs train in parallel."""
        if run := _current_run.get():
            run.log.parent.mkdir(exist_ok=True)
            with run.log.open("a", encoding="utf-8", errors="backslashreplace") as file:
                print(f"{'Warning: ' * (record.levelno >= logging.WARNING)}{record.getMessage()}", file=file)
            if self._parallel > 1:
                record.msg, record.args = f"[{run.name}] {record.getMessage()}", ()
        return True
