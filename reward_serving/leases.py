"""Lets the jobs of a cluster share scorers.

Each scorer has a lease manager: a detached actor named after its application. Ray allows one actor per name, so only
one job can start the scorer. Replicas inherit the manager's working folder, which Ray keeps for as long as the manager
lives, so a user's own code and weights outlast the job that uploaded them.
"""

import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NoReturn

import ray
from ray import serve
from ray.exceptions import ActorDiedError, GetTimeoutError, RayActorError
from ray.experimental import internal_kv

from reward_serving import client
from reward_serving.client import CONTROL_TIMEOUT_S
from reward_serving.deployment import Service
from stealthrl.errors import RunError

NAMESPACE = "stealthrl"
LEASE_S = 60.0
_RENEWAL_S = 5.0

Lease = tuple[str, str]  # A job's name, and a random token that tells the runs of its sweep apart.


@ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001}, max_restarts=-1)
class LeaseManager:
    """Holds one scorer's leases. Its calls run in turn, so no job can lease a scorer that is being removed."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._expiries: dict[Lease, float] = {}
        self._has_deployed = False
        self._stay_key = f"{NAMESPACE}/stays/{service.application}"  # In Ray's store, to outlast a restart.
        # After a restart, the jobs need a moment to renew their leases.
        self._first_sweep = time.monotonic() + LEASE_S
        threading.Thread(target=_sweep_forever, args=[ray.get_runtime_context().current_actor], daemon=True).start()

    def acquire(self, lease: Lease) -> None:
        application = client.running().get(self._service.application)
        if application is None or application.status == "DEPLOY_FAILED":
            client.deploy([self._service])
            self._has_deployed = True
        self.renew(lease)

    def starter(self) -> str | None:
        """Ray's id of the job whose files the replicas were started with, if that is known."""
        return ray.get_runtime_context().get_job_id() if self._has_deployed else None

    def service(self) -> Service:
        return self._service

    def renew(self, lease: Lease) -> None:
        self._expiries[lease] = time.monotonic() + LEASE_S

    def release(self, lease: Lease) -> None:
        self._expiries.pop(lease, None)
        self._remove_if_unused()

    def stay(self, service: Service) -> None:
        """Keeps the scorer running with these resources, even when no job uses it."""
        internal_kv._internal_kv_put(self._stay_key, "")
        if service != self._service:
            self._service = service
            client.deploy([service])

    def usage(self) -> tuple[list[str], bool]:
        """The jobs that hold a lease, and whether the scorer stays without any."""
        jobs = sorted({job for (job, _), expiry in self._expiries.items() if expiry > time.monotonic()})
        return jobs, internal_kv._internal_kv_exists(self._stay_key)

    def sweep(self) -> None:
        if time.monotonic() > self._first_sweep:
            self._remove_if_unused()

    def remove(self, force: bool) -> list[str]:
        """Removes the scorer and kills this actor, so the call never returns. If jobs still use it, returns them."""
        jobs, _ = self.usage()
        if force or not jobs:
            internal_kv._internal_kv_del(self._stay_key)
            if self._service.application in client.running():
                serve.delete(self._service.application)
            _end_this_actor()
        return jobs

    def _remove_if_unused(self) -> None:
        if not any(self.usage()):
            # One that came from `serve deploy` is not ours to remove.
            if client.details().get(self._service.application, {}).get("source") == "declarative":
                _end_this_actor()
            self.remove(force=False)


def _end_this_actor() -> NoReturn:
    """Kills the manager. `exit_actor` would wait for ever on a queued `sweep` call, and keep the name taken."""
    ray.kill(ray.get_runtime_context().current_actor)
    while True:  # The kill takes a moment, in which no other call may run.
        time.sleep(1)


def _sweep_forever(manager: Any) -> None:
    while True:
        time.sleep(_RENEWAL_S)
        manager.sweep.remote()


def find_manager(application: str) -> Any | None:
    with suppress(ValueError):
        return ray.get_actor(application, namespace=NAMESPACE)
    return None


@contextmanager
def leased(services: Sequence[Service], job: str) -> Iterator[list[Any]]:
    """Starts the scorers that are absent and holds a lease on each. Yields their managers."""
    managers: list[Any] = []
    lease, done = (job, secrets.token_hex()), threading.Event()

    def renew() -> None:
        while not done.wait(_RENEWAL_S):
            for manager in managers:
                manager.renew.remote(lease)

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        for service in services:
            managers.append(_acquire(service, lease))
        yield managers
    finally:
        done.set()
        renewing.join()
        ray.wait([manager.release.remote(lease) for manager in managers], num_returns=len(managers), timeout=30)


def _acquire(service: Service, lease: Lease) -> Any:
    options = {"name": service.application, "namespace": NAMESPACE, "lifetime": "detached", "get_if_exists": True}
    for _ in range(5):
        manager = LeaseManager.options(**options).remote(service)  # type: ignore[attr-defined]
        try:
            ray.get(manager.acquire.remote(lease), timeout=CONTROL_TIMEOUT_S)
            return manager
        except (RayActorError, GetTimeoutError):
            time.sleep(1)  # Most likely the manager was shutting down, as its last job had just left.
    raise RunError(f"Cannot take a lease on scorer '{service.spec.name}'.")


def take_down(application: str, force: bool) -> list[str]:
    """Removes a scorer, or returns the jobs that still use it."""
    if manager := find_manager(application):
        with suppress(ActorDiedError):
            return ray.get(manager.remove.remote(force), timeout=CONTROL_TIMEOUT_S)
    else:
        serve.delete(application)
    return []


def take_down_if_idle(application: str) -> Service | None:
    """Removes a scorer that stays although no job uses it. Returns its service, with the replicas that it had."""
    if (manager := find_manager(application)) is None:
        return None
    try:
        service, (_, stays) = ray.get([manager.service.remote(), manager.usage.remote()], timeout=CONTROL_TIMEOUT_S)
    except RayActorError:
        return None
    if service.has_fixed_count and (count := client.target_replicas(application)):
        service = replace(service, allocation=replace(service.allocation, replicas=count))
    return service if stays and not take_down(application, force=False) else None
