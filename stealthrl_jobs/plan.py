"""Where a command will run and whether it fits there, known before anything loads."""

import importlib.util
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from actors.placement import Resources, check_placement
from reward_serving.specs import ScorerSpec
from stealthrl.allocation import Allocation
from stealthrl.config.schema import Config
from stealthrl.errors import UserError
from stealthrl.models import hardware
from stealthrl_jobs.budget import allocate
from stealthrl_jobs.console import say, warn
from stealthrl_jobs.embedded import embedded_ray
from stealthrl_jobs.job import in_job, join_cluster

_ASSUMED_CARD_GIB = 22.0  # What a 24 GB card offers.
_RAY_GIB = 1.0  # The driver, and Ray's own processes.
_JOIN_WAIT_S = 600.0


@dataclass(frozen=True)
class Plan:
    config: Config
    allocations: dict[str, Allocation]
    hosts: Sequence[Resources]
    card_gib: float | None
    max_workers: int | None = None

    def check_placement(self) -> None:
        for name, each in self.allocations.items():
            if each.gpus and self.card_gib and each.memory_gib > self.card_gib:
                raise UserError(
                    f"'{name}' needs about {each.memory_gib:.1f} GiB, and a card has {self.card_gib:.1f}. Choose a "
                    "smaller model, or lower trainer.microbatch_tokens. On a cluster, gpu_memory_gib is a card's size."
                )
        site = "Even fully grown, the cluster" if in_job() else "This machine"
        check_placement(list(self.allocations.values()), self.hosts, site, self.max_workers)

    def check(self) -> None:
        self.check_placement()
        if in_job():
            return
        if (needed := self._gib_on("cpu") + _RAY_GIB) > (present := hardware.memory_gib()):
            raise UserError(
                f"This needs about {needed:.0f} GiB of memory, and this machine has {present:.0f}. "
                "`stealthrl train --dry-run` shows what takes it."
            )
        if "rollout" in self.allocations and self.config.rollout.engine == "vllm" and not _has_vllm():
            raise UserError("rollout.engine is vllm, but vLLM is not installed. Install the extra `vllm`, or set auto.")

    def describe(self) -> Iterator[str]:
        if self.card_gib:
            shares = sum(allocation.gpus * allocation.needed for allocation in self.allocations.values())
            yield f"GPU budget: {self._gib_on('cuda'):.1f} GiB in all, {shares:.2f} cards of {self.card_gib:.0f} GiB."
        if self._gib_on("cpu"):
            yield f"Memory budget: {self._gib_on('cpu') + _RAY_GIB:.1f} GiB in all, with {_RAY_GIB:g} for Ray itself."
        if not in_job():
            wanted, device = self.config.rollout.engine, self.allocations["rollout"].device
            engine = wanted if wanted != "auto" else "vllm" if _has_vllm() else "transformers (vLLM is not installed)"
            yield f"Engine: {engine}. The policy runs in {hardware.resolve_dtype(self.config.model.dtype, device)}."
        width = max(map(len, self.allocations))
        yield f"{'':{width}}  replicas  device  threads  GiB each  card share"
        for name, each in self.allocations.items():
            replicas = f"{each.replicas}-{each.max_replicas}" if each.max_replicas else str(each.replicas)
            amounts = f"{each.threads():7}  {each.memory_gib:8.1f}  {each.gpus:10.2f}"
            yield f"{name:{width}}  {replicas:>8}  {each.device:>6}  {amounts}"

    def ray(self, logs: Path | None) -> AbstractContextManager[None]:
        return nullcontext() if in_job() else embedded_ray(self.hosts[0], logs)

    def _gib_on(self, device: str) -> float:
        return sum(each.memory_gib * each.needed for each in self.allocations.values() if each.device == device)


def make_plan(config: Config, actors: Sequence[str], scorers: Sequence[ScorerSpec]) -> Plan:
    return (_plan_for_cluster if in_job() else _plan_for_this_machine)(config, actors, scorers)


def _plan_for_this_machine(config: Config, actors: Sequence[str], scorers: Sequence[ScorerSpec]) -> Plan:
    cards = hardware.gpus()
    hosts = [{"CPU": hardware.cores(), "GPU": len(cards)}]
    card_gib = min((card.free_gib for card in cards), default=config.gpu_memory_gib or _ASSUMED_CARD_GIB)
    if config.device == "cuda":
        return Plan(config, allocate(config, actors, scorers, card_gib, card_gib), hosts, card_gib)
    if config.device == "auto" and cards:
        for scorer_card_gib, moved in ((card_gib, "the scorers run"), (None, "everything runs")):
            plan = Plan(config, allocate(config, actors, scorers, card_gib, scorer_card_gib), hosts, card_gib)
            needed = sum(each.gpus * each.needed for each in plan.allocations.values())
            if needed <= len(cards) and all(each.gpus <= 1 for each in plan.allocations.values()):
                return plan
            warn(
                f"This needs {needed:.2f} cards of {card_gib:.0f} GiB, so {moved} on the CPU. device=cuda forbids that."
            )
    return Plan(config, allocate(config, actors, scorers, None, None), hosts, None)


def _plan_for_cluster(config: Config, actors: Sequence[str], scorers: Sequence[ScorerSpec]) -> Plan:
    from actors.cluster import hosts_fully_grown, hosts_yet_to_join, max_workers

    join_cluster()
    deadline = time.monotonic() + min(_JOIN_WAIT_S, config.deadlines.start_s)
    while True:
        hosts = hosts_fully_grown()
        uses_gpus = config.device == "cuda" or (config.device == "auto" and any(host.get("GPU") for host in hosts))
        card_gib = (config.gpu_memory_gib or _ASSUMED_CARD_GIB) if uses_gpus else None
        plan = Plan(config, allocate(config, actors, scorers, card_gib, card_gib), hosts, card_gib, max_workers())
        try:
            plan.check_placement()
        except UserError:
            if (absent := hosts_yet_to_join()) and time.monotonic() < deadline:
                say(f"Waiting for {absent} more of the cluster's hosts to join.")
                time.sleep(10)
                continue
        return plan


def _has_vllm() -> bool:
    return importlib.util.find_spec("vllm") is not None
