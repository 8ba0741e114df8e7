"""This process as a Ray job."""

import json
import os

from stealthrl_jobs.signals import raise_on_signals

JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def in_job() -> bool:
    return JOB_CONFIG in os.environ


def job_id() -> str:
    return json.loads(os.environ[JOB_CONFIG])["metadata"]["job_submission_id"]


def join_cluster() -> None:
    import ray

    ray.init(address="auto", log_to_driver=False, logging_level="error", ignore_reinit_error=True)
    raise_on_signals()  # Ray has put in a handler of its own.
