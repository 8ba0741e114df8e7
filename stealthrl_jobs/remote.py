"""What each command takes along when it is given `--address`. Each function ends the process with the job's status."""

import sys
from collections.abc import Sequence
from typing import NoReturn

from reward_serving.specs import reward_scorers
from stealthrl.config.loading import load_config, preset_names
from stealthrl.luggage import locate
from stealthrl_jobs.mirror import refuse_credentials
from stealthrl_jobs.paraphrase import load_policy
from stealthrl_jobs.preflight import policy_model
from stealthrl_jobs.submit import submit


def train(
    address: str, config_name: str | None, overrides: Sequence[str], data: Sequence[str], out: str | None
) -> NoReturn:
    refuse_credentials(out or "")
    config = load_config(config_name, overrides)
    sys.exit(submit(address, [*_config_file(config_name), *data], [policy_model(config)], reward_scorers(config)))


def paraphrase(
    address: str, config_name: str | None, overrides: Sequence[str], file: str, run: str | None, out: str | None
) -> NoReturn:
    refuse_credentials(out or "")
    local_run = run if run and locate(run).exists() else None  # Else it is a run on the head.
    config, _ = load_policy(local_run, config_name, overrides)
    sys.exit(submit(address, [*_config_file(config_name), file], [policy_model(config)], run=local_run))


def serve_up(address: str, config_name: str | None, overrides: Sequence[str]) -> NoReturn:
    sys.exit(submit(address, _config_file(config_name), scorers=reward_scorers(load_config(config_name, overrides))))


def as_it_is(address: str) -> NoReturn:
    sys.exit(submit(address))


def _config_file(config_name: str | None) -> list[str]:
    return [config_name] if config_name and config_name not in preset_names() else []
