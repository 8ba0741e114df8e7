"""`stealthrl serve`: the cluster's scoring service. These run as a job on the head."""

from typing import Any

import ray
import yaml

from actors.cluster import hosts_fully_grown, max_workers
from actors.placement import check_placement
from reward_serving import applications
from reward_serving.applications import CONTROL_TIMEOUT_S, wait_until_ready
from reward_serving.deployment import serve_config
from reward_serving.leases import find_keeper, leased, take_down
from reward_serving.specs import reward_scorers, slug
from stealthrl.config.schema import Config
from stealthrl.errors import UserError, suggest
from stealthrl_jobs import preflight
from stealthrl_jobs.console import emit, say
from stealthrl_jobs.job import job_id, join_cluster
from stealthrl_jobs.plan import Plan, make_plan
from stealthrl_jobs.scoring_service import services_of
from stealthrl_jobs.signals import run_until_signal


def up(config: Config) -> None:
    plan = _plan(config)
    plan.check()
    services = services_of(plan)
    with leased(services, job_id()) as keepers:
        # Only scorers that have started are told to stay.
        run_until_signal(wait_until_ready(services, config.deadlines.start_s))
        ray.get([keeper.stay.remote(s) for keeper, s in zip(keepers, services, strict=True)], timeout=CONTROL_TIMEOUT_S)
    status()


def status() -> None:
    join_cluster()
    running = applications.running()
    for name, application in running.items():
        jobs, stays = _usage(name)
        replicas = [
            {"state": replica["state"], "host": replica["node_ip"], "pid": replica["pid"]}
            for replica in applications.replicas(application)
        ]
        emit(
            {
                "name": name.rpartition("-")[0],
                "application": name,
                "status": application["status"],
                "autoscaled": not application["external_scaler_enabled"],
                "stays": stays or application["source"] == "declarative",
                "jobs": jobs,
                "replicas": replicas,
            }
        )
    if not running:
        say("No scorer is running.")


def scale(name: str, count: int) -> None:
    join_cluster()
    running = applications.running()
    application = _find(name, running)
    if not running[application]["external_scaler_enabled"]:
        raise UserError(f"'{name}' scales by itself. Change its `resources` in the config, and run `serve up` again.")
    wanted = applications.allocation(name, running[application], count)
    check_placement([wanted], hosts_fully_grown(), "Even fully grown, the cluster", max_workers())
    applications.set_replicas(application, count)
    say(f"Scaling {application} to {count}. `stealthrl serve status` shows the replicas as they come and go.")


def down(name: str | None, force: bool) -> None:
    join_cluster()
    running = applications.running()
    chosen = [_find(name, running)] if name else list(running)
    # All are asked first, so that a refusal leaves all of them up.
    in_the_way = {application: [] if force else _usage(application)[0] for application in chosen}
    if not any(in_the_way.values()):
        in_the_way = {application: take_down(application, force) for application in chosen}
    for application, jobs in in_the_way.items():
        if jobs:
            raise UserError(f"{application} is used by job {', '.join(jobs)}. Wait for that to end, or add --force.")
    say(f"Took down {', '.join(chosen) or 'nothing: no scorer was running'}.")


def print_serve_config(config: Config) -> None:
    """The one that runs where it is typed: it needs no cluster."""
    print(yaml.safe_dump(serve_config(services_of(_plan(config))), sort_keys=False), end="")


def _plan(config: Config) -> Plan:
    scorers = reward_scorers(config)
    preflight.check_quickly(scorers)
    return make_plan(preflight.pin(config, preflight.scorer_models(scorers)), [], scorers)


def _usage(application: str) -> tuple[list[str], bool]:
    keeper = find_keeper(application)
    try:
        return ray.get(keeper.usage.remote(), timeout=CONTROL_TIMEOUT_S) if keeper else ([], False)
    except ray.exceptions.RayActorError:  # Its scorer has just gone.
        return [], False


def _find(name: str, running: dict[str, Any]) -> str:
    matches = [found for found in running if name == found or slug(name) == found.rpartition("-")[0]]
    if len(matches) > 1:
        raise UserError(f"Several scorers are called '{name}'. Name one of {', '.join(matches)}.")
    if not matches:
        hint = suggest(name, {found.rpartition("-")[0] for found in running}) if running else "None is."
        raise UserError(f"No scorer called '{name}' is running. {hint}")
    return matches[0]
