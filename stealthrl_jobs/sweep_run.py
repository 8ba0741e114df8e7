"""The process of one run of a sweep: `python -m stealthrl_jobs.sweep_run LIFELINE CONFIG OUT [DATA...]`."""

import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from stealthrl.config.loading import load_config
from stealthrl.config.schema import Config
from stealthrl.sweeps.folder import read_stored_data
from stealthrl.training.run_folder import RunFolder
from stealthrl_jobs import lifeline
from stealthrl_jobs.cli import exit_statuses
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.job import JOB_CONFIG, in_job, join_cluster
from stealthrl_jobs.signals import raise_on_signals
from stealthrl_jobs.train import inputs_from, open_run, plan_run


def main(scratch: str, config_file: str, out: str, *data: str) -> None:
    lifeline.follow(Path(scratch))
    with exit_statuses():
        if in_job():
            _join_as_a_job_of_its_own(Path(config_file).stem)
        else:
            _join_embedded_ray()
        _train(load_config(config_file), data, RunFolder(Path(out)))


def _train(config: Config, data: Sequence[str], folder: RunFolder) -> None:
    """The sweep has checked this config, and given its warnings."""
    from stealthrl_jobs.training_session import run_session

    started_at, inputs = time.monotonic(), inputs_from(config, read_stored_data(data, config.data))
    if not folder.config.exists():  # So that it is resumed from here on, wherever it is cut short.
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.write_inputs(config, inputs.sources, inputs.human_rows)
    destination = Destination(str(folder.path), resume=True)
    with destination.claimed():
        run_session(plan_run(config, inputs), destination, open_run(config, inputs, destination), started_at)


def _join_as_a_job_of_its_own(name: str) -> None:
    """Leases go by a job's id. Under the sweep's, a run that ends would take the scorers from those beside it."""
    join_cluster()
    job = json.loads(os.environ[JOB_CONFIG])
    job["metadata"]["job_submission_id"] += f"/{name}"
    os.environ[JOB_CONFIG] = json.dumps(job)


def _join_embedded_ray() -> None:
    import ray

    from reward_serving import applications

    # Embedded Ray's processes have a borrowed home, without the user's models.
    runtime_env = {"env_vars": {"HOME": str(Path.home())}}
    ray.init(os.environ["RAY_ADDRESS"], log_to_driver=False, logging_level="error", runtime_env=runtime_env)
    raise_on_signals()  # Ray has put in a handler of its own.
    for application in applications.running():  # The last run's scorers, however it ended.
        ray.serve.delete(application)


if __name__ == "__main__":
    main(*sys.argv[1:])
