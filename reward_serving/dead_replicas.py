"""Reads what a scorer's replica printed before its process died. Ray itself reports only that it died."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reward_serving.deployment import DEPLOYMENT

_TIMEOUT_S = 30.0
_READ_BYTES = 2**16
_RAYS_OWN_LINE = re.compile(r":\w+:|(DEBUG|INFO|WARNING) \d{4}-.* -- ")


@dataclass(frozen=True)
class ReplicaLog:
    host: str
    session: Path
    file: Path
    modified: float
    last_words: list[str]

    def on_its_host(self) -> str:
        return f"{self.file} on {self.host}"


LogPlace = Callable[[ReplicaLog], str | None]  # Where the user will find a log, if it is kept.


def explain_death(application: str, error: str, place: LogPlace) -> str:
    """A few sentences on the application's latest dead replica. `error` is Ray's, which may name the host."""
    host = re.search(r"^\tip: (\S+)", error, re.MULTILINE)
    nodes = [node for node in ray.nodes() if node["Alive"] and (not host or node["NodeManagerAddress"] == host[1])]
    on_each = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    read = ray.remote(num_cpus=0, max_retries=0)(_latest_log)
    replies = [read.options(scheduling_strategy=each).remote(application) for each in on_each]
    logs: list[ReplicaLog] = []
    for reply in ray.wait(replies, num_returns=len(replies), timeout=_TIMEOUT_S)[0]:
        with suppress(RayError):
            logs += filter(None, [ray.get(reply)])
    if not logs:
        return "Its log cannot be read, so its host may be lost."
    log = max(logs, key=lambda each: each.modified)
    said = " and ".join(f'"{words[:300]}"' for words in log.last_words)
    sentence = f"It last printed {said}." if said else "It printed nothing, as when it is killed for lack of memory."
    return f"{sentence} Its log is {where}." if (where := place(log)) else sentence


def _latest_log(application: str) -> ReplicaLog | None:
    """Runs on each host. Ray names a worker's log by its process id, and starts it with the class of its actor."""
    context = ray.get_runtime_context()
    session = Path(context.get_temp_dir(), context.get_session_name())
    heading = f":actor_name:ServeReplica:{application}:{DEPLOYMENT}\n"
    files = [(file.stat().st_mtime, file) for file in (session / "logs").rglob("worker-*.err")]
    for modified, file in sorted(files, reverse=True):
        if heading in _read(file, 0) and not psutil.pid_exists(int(file.stem.rpartition("-")[2])):
            streams = (_read(each, -_READ_BYTES) for each in (file, file.with_suffix(".out")) if each.exists())
            last_words = list(filter(None, map(_last_words, streams)))
            return ReplicaLog(ray.util.get_node_ip_address(), session, file, modified, last_words)
    return None


def _read(path: Path, offset: int) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size + offset) if offset < 0 else offset)
        return file.read(_READ_BYTES).decode(errors="replace")


def _last_words(printed: str) -> str | None:
    lines = [line.strip() for line in printed.splitlines() if line.strip() and not _RAYS_OWN_LINE.match(line)]
    fatal = [line for line in lines if line.startswith("Fatal Python error")]  # A long stack follows it.
    return re.sub(r"^ERROR \d{4}-.*? -- ", "", (fatal or lines)[-1]) if lines else None
