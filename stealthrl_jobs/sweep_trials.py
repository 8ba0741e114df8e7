"""Runs a sweep's runs as the trials of Ray Tune.

Tune confines what a trial starts to the trial's placement group, which Serve's shared replicas cannot be in and which
would have to list every actor beforehand. So a trial reserves next to nothing, and starts its run as a Ray driver of
its own. That places its actors as `train` does, and they go when it does.
"""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune

from stealthrl.config.loading import dump_config
from stealthrl.errors import RunError
from stealthrl.sweeps.folder import Run
from stealthrl_jobs import lifeline
from stealthrl_jobs.console import say
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.signals import Interrupted, raise_on_signals

_POLL_S = 1.0
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_INIT": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new reporter prints its tables even with verbose=0.
}


@dataclass(frozen=True)
class _Launch:
    """It goes through the object store: Tune writes a trial's config to disk, and the environment holds Ray's token."""

    runs: Mapping[str, Run]
    data: Sequence[str]
    scratch: Path
    working_folder: Path
    environment: Mapping[str, str]


def run_trials(
    runs: Sequence[Run],
    data: Sequence[str],
    destination: Destination,
    parallel: int,
    on_end: Callable[[Run, str | None], None],
) -> None:
    """`on_end` gets each run that ends, with the reason if it failed."""
    by_name = {run.name: run for run in runs}
    os.environ.update(_TUNE_ENVIRONMENT)
    for name in ("ray.tune", "ray.train", "ray.air", "tensorboardX"):  # A failed run has said why itself.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    watcher = _Watcher(by_name, destination, on_end, labels_lines=parallel > 1)
    with tempfile.TemporaryDirectory() as scratch:
        launch = _Launch(by_name, data, Path(scratch), Path.cwd(), environment)
        on_this_host = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
        tuner = tune.Tuner(
            tune.with_resources(tune.with_parameters(_trial, launch=launch), on_this_host),
            param_space={"run": tune.grid_search(list(by_name))},
            tune_config=tune.TuneConfig(
                max_concurrent_trials=parallel,
                trial_dirname_creator=lambda trial: by_name[trial.config["run"]].log.stem,
            ),
            run_config=tune.RunConfig(
                name=f"tune-{time.strftime('%Y%m%d-%H%M%S')}",
                storage_path=str(runs[0].log.parent),
                callbacks=[watcher],
                verbose=0,
            ),
        )
        try:
            with lifeline.held(launch.scratch):
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, watcher.note_signal)
                tuner.fit()
        finally:
            raise_on_signals()
            watcher.relay()


def _trial(config: dict[str, Any], launch: _Launch) -> None:
    run = launch.runs[config["run"]]
    config_file = launch.scratch / f"{run.log.stem}.yaml"
    config_file.write_text(dump_config(run.config), encoding="utf-8")
    arguments = [launch.scratch, config_file, run.folder.path, *launch.data]
    reported, stamp = 0.0, _stamp(run.folder.metrics)
    with run.log.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "stealthrl_jobs.sweep_run", *map(str, arguments)],
            cwd=launch.working_folder,
            env=launch.environment,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_S)
        # Until the run has touched its metrics, they may hold steps that it is about to drop.
        if stamp != (stamp := _stamp(run.folder.metrics)):
            for row in run.metric_rows():
                if row["step"] > reported:
                    reported = row["step"]
                    tune.report(row | {"training_iteration": reported})
    if process.returncode:
        raise RunError(f"Its process ended with status {process.returncode}.")


def _stamp(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


class _Watcher(tune.Callback):
    """In the sweep's own process: shows what the runs print, and sends their checkpoints on to a URI."""

    def __init__(
        self,
        runs: Mapping[str, Run],
        destination: Destination,
        on_end: Callable[[Run, str | None], None],
        labels_lines: bool,
    ) -> None:
        self._runs = runs
        self._destination = destination
        self._on_end = on_end
        self._labels_lines = labels_lines
        self._shown_bytes = {name: run.log.stat().st_size if run.log.exists() else 0 for name, run in runs.items()}
        self._under_way: dict[str, str] = {}  # Each with its last line.
        self._published_steps: dict[str, int] = {}
        self._signal: int | None = None

    def note_signal(self, number: int, frame: object) -> None:
        """Raising here could be in the middle of Ray's own code."""
        self._signal = number

    def on_step_end(self, **info: Any) -> None:
        self.relay()
        if self._signal:
            raise Interrupted(self._signal)

    def on_trial_start(self, trial: Any, **info: Any) -> None:
        name = trial.config["run"]
        self._under_way[name] = ""
        say(f"Run {list(self._runs).index(name) + 1} of {len(self._runs)}: {name}", "bold cyan")

    def on_trial_result(self, trial: Any, **info: Any) -> None:
        run = self._runs[trial.config["run"]]
        if self._published_steps.get(run.name, 0) != (step := run.saved_step()):
            self._published_steps[run.name] = step
            self._destination.try_to_publish()

    def on_trial_complete(self, trial: Any, **info: Any) -> None:
        self.relay()
        del self._under_way[trial.config["run"]]
        self._on_end(self._runs[trial.config["run"]], None)

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        self.relay()
        run = self._runs[trial.config["run"]]
        last_line = self._under_way.pop(run.name, "")
        has_said_why = last_line.startswith("Error: ")
        self._on_end(
            run, last_line.removeprefix("Error: ") if has_said_why else f"It was lost. See logs/{run.log.name}."
        )

    def relay(self) -> None:
        for name in self._under_way:
            with suppress(FileNotFoundError), self._runs[name].log.open("rb") as log:
                log.seek(self._shown_bytes[name])
                for line in log.read().split(b"\n")[:-1]:
                    self._shown_bytes[name] += len(line) + 1
                    self._under_way[name] = text = line.decode(errors="replace")
                    say(f"[{name}] {text}" if self._labels_lines else text)
