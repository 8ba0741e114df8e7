"""Starts, watches and scales the scorers' applications. The only file that reaches into Serve's controller."""

import asyncio
import re
import time
from collections.abc import Sequence
from typing import Any

import ray
from ray import serve
from ray.serve._private.common import DeploymentID
from ray.serve.context import _get_global_client

from reward_serving.deployment import DEPLOYMENT, Service, bind
from stealthrl.allocation import Allocation
from stealthrl.errors import RunError, UserError

CONTROL_TIMEOUT_S = 120.0


def deploy(services: Sequence[Service]) -> None:
    """Returns at once. Deploying a running application again restarts its replicas."""
    serve.start(proxy_location="Disabled", http_options={"host": "127.0.0.1"})
    targets = [
        serve.RunTarget(bind(service), service.application, None, external_scaler_enabled=service.has_fixed_count)
        for service in services
    ]
    serve.run_many(targets, wait_for_applications_running=False)


def remove(services: Sequence[Service]) -> None:
    for service in services:
        serve.delete(service.application)


def running() -> dict[str, dict[str, Any]]:
    """Serve's details of each scorer's application, by name."""
    client = _get_global_client(raise_if_no_controller_running=False)
    if client is None:
        return {}
    details = ray.get(client._controller.get_serve_instance_details.remote(), timeout=CONTROL_TIMEOUT_S)
    return {name: app for name, app in details["applications"].items() if re.fullmatch(r".+-[0-9a-f]{10}", name)}


def replicas(application: dict[str, Any]) -> list[dict[str, Any]]:
    return application["deployments"].get(DEPLOYMENT, {}).get("replicas", [])


def allocation(name: str, application: dict[str, Any], count: int) -> Allocation:
    """What `count` replicas of a running scorer would ask of Ray."""
    asked = application["deployments"][DEPLOYMENT]["deployment_config"]["ray_actor_options"]
    cpus, gpus = asked.get("num_cpus") or 0, asked.get("num_gpus") or 0
    return Allocation(name, count, cpus=cpus, gpus=gpus, custom=asked.get("resources") or {})


def set_replicas(application: str, count: int) -> None:
    """What Serve's scaling route does. Unlike a new deployment, it leaves the running replicas alone."""
    request = _get_global_client()._controller.update_deployment_replicas
    ray.get(request.remote(DeploymentID(DEPLOYMENT, application), count), timeout=CONTROL_TIMEOUT_S)


async def wait_until_ready(services: Sequence[Service], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while True:
        applications = running()
        waiting = [service for service in services if not _is_ready(service, applications.get(service.application))]
        if not waiting:
            return
        if time.monotonic() > deadline:
            raise RunError(f"Scorer '{waiting[0].spec.name}' did not start within deadlines.start_s, {timeout_s:g} s.")
        await asyncio.sleep(0.5)


def _is_ready(service: Service, application: dict[str, Any] | None) -> bool:
    if application is None:
        raise RunError(f"Scorer '{service.spec.name}' was taken down while it started.")
    if application["status"] == "DEPLOY_FAILED":
        # Serve keeps only the text of a replica's traceback.
        message = application["deployments"].get(DEPLOYMENT, application)["message"]
        if mistake := re.search(r"errors\.UserError: (.+)", message):
            raise UserError(mistake[1])
        raise RunError(f"Scorer '{service.spec.name}' failed to start. {message.strip().splitlines()[-1]}")
    return application["status"] == "RUNNING" or any(replica["state"] == "RUNNING" for replica in replicas(application))
