"""What each command takes along when it is given `--address`. Each function ends the process with the job's status."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from reward_serving.specs import detector_spec, judge_spec, meaning_scorers, reward_scorers
from stealthrl.config.loading import load_config, preset_names
from stealthrl.luggage import locate
from stealthrl.sweeps.definition import sweep_names
from stealthrl_jobs.hardening.request import HardenRequest
from stealthrl_jobs.lineup import EvaluationRequest, Lineup
from stealthrl_jobs.mirror import refuse_credentials
from stealthrl_jobs.policies import load_policy
from stealthrl_jobs.preflight import policy_model
from stealthrl_jobs.submit import submit
from stealthrl_jobs.sweep import SweepRequest


def train(
    address: str, config_name: str | None, overrides: Sequence[str], data: Sequence[str], out: str | None
) -> NoReturn:
    refuse_credentials(out or "")
    config = load_config(config_name, overrides)
    sys.exit(submit(address, [*_config_file(config_name), *data], [policy_model(config)], reward_scorers(config)))


def sweep(address: str, request: SweepRequest) -> NoReturn:
    refuse_credentials(request.out or "")
    if request.resume:  # Its arms may be known only on the head. What the base names travels all the same.
        request = replace(request, variations=[*request.variations, "seed=0"])
    configs = [arm.config for arm in request.load().arms]
    named = [name for name in (request.name, request.config_name) if name not in sweep_names()]
    files = [file for name in named for file in _config_file(name)]
    scorers = [scorer for config in configs for scorer in reward_scorers(config)]
    sys.exit(submit(address, [*files, *request.data], [policy_model(config) for config in configs], scorers))


def paraphrase(
    address: str,
    config_name: str | None,
    overrides: Sequence[str],
    file: str,
    run: str | None,
    out: str | None,
    judge: bool,
) -> NoReturn:
    refuse_credentials(out or "")
    runs = _local([run] if run else [])
    config = load_policy(next(iter(runs), None), config_name, overrides).config
    scorers = [judge_spec(config)] if judge else []
    sys.exit(submit(address, [*_config_file(config_name), file], [policy_model(config)], scorers, runs))


def evaluate(address: str, request: EvaluationRequest) -> NoReturn:
    refuse_credentials(request.out or "")
    runs = _local(request.runs)
    files = [*request.data, *request.rewrites, *filter(None, [request.calibration, request.scores])]
    models, scorers = [], []
    if not request.scores:
        lineup = Lineup(replace(request, runs=runs, methods=()), made_elsewhere=[])
        models, scorers = [policy_model(policy.config) for policy in lineup.policies.values()], lineup.scorers()
    sys.exit(submit(address, [*_config_file(request.config_name), *files], models, scorers, runs))


def harden(address: str, request: HardenRequest) -> NoReturn:
    refuse_credentials(request.out or "")
    runs = _local(request.runs)
    local = replace(request, runs=runs)
    config = local.load_config()
    policies = [load_policy(run, request.config_name, request.overrides).config for run in runs]
    scorers = [detector_spec(local.load_detector(config), config), *reward_scorers(config), *meaning_scorers(config)]
    files = [*_config_file(request.config_name), *request.data, *request.test]
    sys.exit(submit(address, files, map(policy_model, [config, *policies]), scorers, runs))


def serve_up(address: str, config_name: str | None, overrides: Sequence[str]) -> NoReturn:
    sys.exit(submit(address, _config_file(config_name), scorers=reward_scorers(load_config(config_name, overrides))))


def as_it_is(address: str) -> NoReturn:
    sys.exit(submit(address))


def _local(runs: Sequence[str]) -> list[str]:
    """The others are runs on the head."""
    return [run for run in runs if locate(run).exists()]


def _config_file(config_name: str | None) -> list[str]:
    return [config_name] if config_name and config_name not in preset_names() else []
