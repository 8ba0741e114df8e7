"""The process of one run of a sweep: `python -m stealthrl_jobs.sweep_run LIFELINE CONFIG OUT [DATA...]`."""

import json
import os
import sys
from pathlib import Path

from stealthrl_jobs import lifeline
from stealthrl_jobs.cli import exit_statuses
from stealthrl_jobs.job import in_job, join_cluster
from stealthrl_jobs.signals import raise_on_signals

_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def main(scratch: str, config_file: str, out: str, *data: str) -> None:
    lifeline.follow(Path(scratch))
    with exit_statuses():
        if in_job():
            _join_as_a_job_of_its_own(Path(config_file).stem)
        else:
            _join_embedded_ray()
        from stealthrl_jobs.train import train_for_sweep

        train_for_sweep(config_file, data, Path(out))


def _join_as_a_job_of_its_own(name: str) -> None:
    """Leases go by a job's id. Under the sweep's, a run that ends would take the scorers from those beside it."""
    join_cluster()
    job = json.loads(os.environ[_JOB_CONFIG])
    job["metadata"]["job_submission_id"] += f"/{name}"
    os.environ[_JOB_CONFIG] = json.dumps(job)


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
