"""Takes a scorer down at the moment that its keeper has a sweep queued, and prints whether its name is free again."""

import time

import ray

from reward_serving.deployment import Service
from reward_serving.leases import NAMESPACE, Keeper, find_keeper
from reward_serving.specs import ScorerSpec
from stealthrl.allocation import Allocation
from stealthrl_jobs.embedded import embedded_ray


def sweep_and_remove(keeper):
    ray.get_runtime_context().current_actor.sweep.remote()
    keeper.remove(force=False)


if __name__ == "__main__":
    with embedded_ray({"CPU": 1, "GPU": 0}, logs=None):
        service = Service("own", ScorerSpec(name="own", kind="python"), Allocation("own"), deadline_s=600)
        keeper = Keeper.options(name="own", namespace=NAMESPACE, lifetime="detached").remote(service)
        ray.get(keeper.usage.remote())
        keeper.__ray_call__.remote(sweep_and_remove)
        deadline = time.monotonic() + 30
        while find_keeper("own") and time.monotonic() < deadline:
            time.sleep(0.2)
        print("taken" if find_keeper("own") else "free")
