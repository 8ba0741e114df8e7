"""Rewrites and scores on Ray, and keeps all of it. Only what has work left is started, Ray included."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from reward_serving.specs import ScorerSpec, sharing_models
from stealthrl.config.loading import dump_config
from stealthrl.config.schema import Config
from stealthrl.errors import RunError, UserError
from stealthrl.evaluation.kept import Kept, key_of
from stealthrl.files import write_atomically
from stealthrl.plurals import counted
from stealthrl.records import Measures, Pair, Prompt, Record, ScoreFailure
from stealthrl.rewriting import Rewrite, rewrite
from stealthrl_jobs.console import say
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.job import in_job
from stealthrl_jobs.plan import Plan, make_plan
from stealthrl_jobs.policies import Policy, rewrite_seeds, rollout_plan
from stealthrl_jobs.signals import run_until_signal

if TYPE_CHECKING:
    from reward_serving.deployment import Service

KEPT = "kept"

_SAMPLES_PER_ACTOR = 48
_NEWS_S = 30.0


class Workbench(ExitStack):
    """On one machine the models take turns, so that each has all its cores and memory. On a cluster they overlap."""

    def __init__(self, config: Config, destination: Destination | None) -> None:
        super().__init__()
        self.config = config
        self._destination = destination
        folder = destination.folder / KEPT if destination else None
        self._rewrites, self._scores = (Kept(folder and folder / name) for name in ("rewrites.jsonl", "scores.jsonl"))
        self._has_ray = False
        self._last_news = time.monotonic()

    def __enter__(self) -> Self:
        if self._destination:
            write_atomically(self._destination.folder / "config.yaml", dump_config(self.config).encode())
            self.push(self._leave)
        return self

    def rewrite(self, requests: Sequence[tuple[Policy, int]], sources: Sequence[Record]) -> list[list[list[Rewrite]]]:
        """For each policy and each source, that many rewrites. Policies of one model and prompt share their actors."""
        keys = [self._rewrite_keys(policy, sources, count) for policy, count in requests]
        by_base: dict[str, dict[str, tuple[Policy, list[tuple[Record, dict[int, str]]]]]] = {}
        claimed = set(self._rewrites.values)
        for (policy, _), by_source in zip(requests, keys, strict=True):
            for source, by_seed in zip(sources, by_source, strict=True):
                if missing := {seed: key for seed, key in by_seed.items() if key not in claimed}:
                    claimed.update(missing.values())
                    work = by_base.setdefault(Policy(policy.config, None).identity(), {})
                    work.setdefault(policy.identity(), (policy, []))[1].append((source, missing))
        for work in by_base.values():
            plan = rollout_plan(next(iter(work.values()))[0])
            self.start_ray(plan)
            run_until_signal(self._sample(plan, list(work.values())))
        return [[[self._rewrites.values[key] for key in by_seed.values()] for by_seed in each] for each in keys]

    def score(self, requests: Mapping[ScorerSpec, Sequence[Pair]]) -> dict[ScorerSpec, list[Measures | None]]:
        keys = {spec: _score_keys(spec, pairs) for spec, pairs in requests.items()}
        missing = {
            spec: [p for p, key in found.items() if key not in self._scores.values] for spec, found in keys.items()
        }
        wanted = [spec for spec, pairs in missing.items() if pairs]
        for plan, specs in self._turns(sharing_models(wanted) if self.config.scoring.share_models else wanted):
            self.start_ray(plan)
            from stealthrl_jobs.scoring_service import services_of, serving

            services = services_of(plan, specs)
            with serving(services, make_room=True):
                run_until_signal(_together([self._ask(service, missing, keys) for service in services]))
        return {spec: [self._scores.values[keys[spec][pair]] for pair in pairs] for spec, pairs in requests.items()}

    def start_ray(self, plan: Plan) -> None:
        plan.check()
        if not self._has_ray:
            self.enter_context(plan.ray(logs=self._destination.folder / "logs" if self._destination else None))
            self._has_ray = True

    def _leave(self, _: object, error: BaseException | None, __: object) -> None:
        assert self._destination
        has_checkpoint = any(self._destination.folder.rglob("checkpoints/*.zip"))
        if error and (self._rewrites.values or self._scores.values or has_checkpoint):
            say(f"The work so far is kept. To go on, repeat the command with --resume --out {self._destination.name}")
        elif error:
            self._destination.abandon()
        self._destination.try_to_publish()

    def _rewrite_keys(self, policy: Policy, sources: Sequence[Record], count: int) -> list[dict[int, str]]:
        identity, seed = policy.identity(), self.config.seed
        return [{each: key_of(identity, row.text, each) for each in rewrite_seeds(row, seed, count)} for row in sources]

    def _turns(self, specs: list[ScorerSpec]) -> Iterator[tuple[Plan, list[ScorerSpec]]]:
        if in_job() and specs and _fits(plan := make_plan(self.config, [], specs)):
            yield plan, specs
        else:
            yield from ((make_plan(self.config, [], [spec]), [spec]) for spec in specs)

    async def _sample(self, plan: Plan, work: list[tuple[Policy, list[tuple[Record, dict[int, str]]]]]) -> None:
        from actors.remote_parts import RolloutPool

        pool = RolloutPool(plan.config, plan.allocations["rollout"])
        say(f"Rewriting with {plan.config.model.name}, on {await pool.start()}.")
        done, total = 0, sum(len(keys) for _, items in work for _, keys in items)
        for policy, items in work:
            samples = max(len(keys) for _, keys in items)
            size = max(1, _SAMPLES_PER_ACTOR // samples) * plan.allocations["rollout"].replicas
            for batch in (items[start : start + size] for start in range(0, len(items), size)):
                prompts = [Prompt(source, tuple(keys)) for source, keys in batch]
                groups = await rewrite(pool.sample_on_all, prompts, policy.adapter, policy.config.rollout)
                made = {
                    key: one
                    for (_, keys), group in zip(batch, groups, strict=True)
                    for key, one in zip(keys.values(), group, strict=True)
                }
                self._rewrites.add(made)
                self._tell("Rewrites", done := done + len(made), total)
        pool.stop()

    async def _ask(
        self, service: "Service", missing: Mapping[ScorerSpec, list[Pair]], keys: Mapping[ScorerSpec, dict[Pair, str]]
    ) -> None:
        from reward_serving.applications import wait_until_ready
        from reward_serving.client import ServeScorer
        from reward_serving.requests import REQUEST_TEXTS

        spec, allocation, done = service.spec, service.allocation, 0
        # Texts of like length need little padding. The judge takes long over each pair, and batches none.
        pairs = sorted(dict.fromkeys(p for part in spec.parts for p in missing[part]), key=lambda p: -len(p.text))
        size = 1 if spec.kind == "judge" else REQUEST_TEXTS
        requests = (pairs[start : start + size] for start in range(0, len(pairs), size))
        say(f"Scoring {counted(len(pairs), 'text')} with {spec.name}.")
        await wait_until_ready([service], self.config.deadlines.start_s)
        client = ServeScorer([service], self.config.deadlines.attempts)

        async def work() -> None:
            nonlocal done
            for request in requests:
                replies = dict(zip(request, await client.score(request), strict=True))
                scores = [
                    (keys[part].get(p), p, reply[part.name]) for p, reply in replies.items() for part in spec.parts
                ]
                self._scores.add({key: s for key, _, s in scores if key and not isinstance(s, ScoreFailure)})
                for _, pair, score in scores:
                    if isinstance(score, ScoreFailure):  # As null it would count as caught, which nobody saw it be.
                        raise RunError(f"Scorer '{spec.name}' failed on the text {pair.text[:60]!r}. {score.reason}")
                self._tell(spec.name, done := done + len(request), len(pairs))

        # Enough to keep every replica busy, and so few that no request spends its deadline in a queue.
        at_once = 2 * service.requests_per_batch * (allocation.max_replicas or allocation.replicas)
        await _together([work() for _ in range(at_once)])

    def _tell(self, what: str, done: int, total: int) -> None:
        if time.monotonic() > self._last_news + _NEWS_S:
            self._last_news = time.monotonic()
            say(f"  {what}: {done:,} of {total:,}", "dim")
            if self._destination:
                self._destination.try_to_publish()


def check_fit(config: Config, policies: Sequence[Policy], specs: Sequence[ScorerSpec]) -> None:
    for plan in (*map(rollout_plan, policies), *(make_plan(config, [], [spec]) for spec in specs)):
        plan.check()


def check_resumable(destination: Destination | None) -> None:
    if destination and destination.resume and not (destination.folder / KEPT).is_dir():
        raise UserError(f"There is nothing to resume in {destination.name}: it has no {KEPT}/.")


def _score_keys(spec: ScorerSpec, pairs: Sequence[Pair]) -> dict[Pair, str]:
    identity = spec.application()
    return {pair: key_of(identity, *pair) for pair in pairs}


def _fits(plan: Plan) -> bool:
    try:
        plan.check_placement()
    except UserError:
        return False
    return True


async def _together(work: Sequence[Any]) -> None:
    await asyncio.gather(*work)
