"""The hosts that a running Ray cluster has, or can get."""

from pathlib import Path
from typing import Any

import ray
import yaml

from actors.placement import Resources


def hosts_fully_grown() -> list[Resources]:
    launcher = _launcher_config()
    if _lists_its_hosts(launcher) or "available_node_types" not in launcher:
        return _live_hosts()
    hosts: list[Resources] = []
    for name, node_type in launcher["available_node_types"].items():
        workers = min(node_type.get("max_workers", 0), launcher["max_workers"])
        hosts += [node_type["resources"]] * (workers + (name == launcher["head_node_type"]))
    return hosts


def hosts_yet_to_join() -> int:
    """`ray up` returns before a user's own machines join, and their resources are unknown until then."""
    launcher = _launcher_config()
    listed = launcher["provider"].get("worker_ips", []) if _lists_its_hosts(launcher) else []
    return max(0, 1 + len(listed) - len(_live_hosts()))


def _live_hosts() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _lists_its_hosts(launcher: dict[str, Any]) -> bool:
    return launcher.get("provider", {}).get("type") == "local"


def _launcher_config() -> dict[str, Any]:
    """`ray up` leaves its config on the head, where jobs run."""
    path = Path("~/ray_bootstrap_config.yaml").expanduser()
    return yaml.safe_load(path.read_bytes()) if path.exists() else {}
