"""`stealthrl paraphrase`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from stealthrl.config.loading import dump_config, load_config
from stealthrl.config.schema import Config
from stealthrl.data.reader import read_data
from stealthrl.errors import UserError
from stealthrl.files import append_rows, cut_rows, read_rows, write_atomically
from stealthrl.plurals import counted
from stealthrl.records import Adapter, Prompt, Record, Row
from stealthrl.rewriting import rewrite
from stealthrl.training.resume import check_same_policy
from stealthrl_jobs import preflight
from stealthrl_jobs.console import emit, say, warn
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.job import in_job
from stealthrl_jobs.plan import Plan
from stealthrl_jobs.policies import load_policy, rewrite_seeds, rollout_plan
from stealthrl_jobs.signals import run_until_signal

_TEXTS_PER_ACTOR = 32


def paraphrase(
    file: str, run: str | None, config_name: str | None, overrides: Sequence[str], out: str | None, resume: bool
) -> None:
    policy = load_policy(run, config_name, overrides)
    config, adapter = policy.config, policy.adapter
    records = read_data([file], config.data)
    preflight.check_quickly([], records)
    destination = Destination(out, resume) if out or resume or in_job() else None
    plan = rollout_plan(policy)
    plan.check()
    plan = replace(plan, config=preflight.prepare(plan.config, [], records))

    with destination.claimed() if destination else nullcontext():
        done = _open(destination, plan.config, adapter, records) if destination else []
        for row in done:
            emit(row)

        def keep(rows: list[Row]) -> None:
            if destination:
                append_rows(destination.folder / "rewrites.jsonl", rows)
                destination.try_to_publish()
            for row in rows:
                emit(row)
            done.extend(rows)
            say(f"Rewrote {len(done)} of {len(records)}.")

        if remaining := records[len(done) :]:
            with plan.ray(logs=destination.folder / "logs" if destination else None):
                run_until_signal(_rewrite(plan, remaining, adapter, keep))
        if destination:
            destination.publish()
    if cut_off := sum(row["finish_reason"] == "length" for row in done):
        were = counted(cut_off, "rewrite was", "rewrites were")
        warn(f"{were} cut off at rollout.max_new_tokens, with the finish_reason 'length'.")
    if destination:
        say(destination.how_to_fetch() or f"The rewrites are in {destination.folder / 'rewrites.jsonl'}.")


def rewrite_prompts(records: Sequence[Record], seed: int) -> list[Prompt]:
    return [Prompt(row, rewrite_seeds(row, seed)) for row in records]


def _open(destination: Destination, config: Config, adapter: Adapter | None, records: Sequence[Record]) -> list[Row]:
    """Returns the rows that are there already, once they are known to be of the same policy and texts."""
    config = config.model_copy(update={"revisions": {**config.revisions, "adapter": adapter.id if adapter else "none"}})
    stored, rewrites = destination.folder / "config.yaml", destination.folder / "rewrites.jsonl"
    if destination.resume:
        if not rewrites.exists():
            raise UserError(f"There is nothing to resume in {destination.name}: it has no {rewrites.name}.")
        check_same_policy(load_config(str(stored)), config)
    rewrites.touch()
    write_atomically(stored, dump_config(config).encode())
    destination.publish()
    done = [row for row, _ in read_rows(rewrites)]
    if [(row["id"], row["source"]) for row in done] != [(row.id, row.text) for row in records[: len(done)]]:
        raise UserError(f"Cannot resume with other data: {rewrites} holds rewrites of other texts.")
    cut_rows(rewrites)
    return done


async def _rewrite(
    plan: Plan, records: Sequence[Record], adapter: Adapter | None, keep: Callable[[list[Row]], None]
) -> None:
    from actors.remote_parts import RolloutPool

    config, allocation = plan.config, plan.allocations["rollout"]
    pool = RolloutPool(config, allocation)
    say(f"Rewriting with {config.model.name}{'' if adapter else ', untrained'}, on {await pool.start()}.")
    size = _TEXTS_PER_ACTOR * allocation.replicas
    for start in range(0, len(records), size):
        prompts = rewrite_prompts(records[start : start + size], config.seed)
        made = await rewrite(pool.sample_on_all, prompts, adapter, config.rollout)
        keep([{"id": p.source.id, "source": p.source.text, **one} for p, (one,) in zip(prompts, made, strict=True)])
