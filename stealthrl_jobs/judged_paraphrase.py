"""`stealthrl paraphrase --judge`: the rows that `evaluate --scores` takes, once a detector has given each a score."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from reward_serving.specs import judge_spec
from stealthrl.data.cells import UNTOUCHED, as_json
from stealthrl.data.reader import read_data
from stealthrl.errors import UserError
from stealthrl.files import write_atomically
from stealthrl.records import Pair, Record
from stealthrl_jobs import preflight
from stealthrl_jobs.console import emit, say
from stealthrl_jobs.destination import Destination
from stealthrl_jobs.job import in_job
from stealthrl_jobs.lineup import check_judge
from stealthrl_jobs.policies import Policy, load_policy, run_folder
from stealthrl_jobs.workbench import Workbench, check_fit, check_resumable

# Left over from an earlier scoring or judging of the file, they would be taken for this one's.
_NOT_CARRIED = ("score", "detector", "faithful", "strict", "entailment", "finish_reason")


def paraphrase(
    file: str, run: str | None, config_name: str | None, overrides: Sequence[str], out: str | None, resume: bool
) -> None:
    policy = load_policy(run, config_name, overrides)
    records = preflight.without_rewrites(read_data([file], policy.config.data))
    sources = [record for record in records if record.label != "human"]
    counts = Counter((record.label == "human", record.id) for record in records)
    if twin := next((row for row in reversed(records) if counts[row.label == "human", row.id] > 1), None):
        raise UserError(f"{twin.origin}: the id '{twin.id}' is taken, and it is what ties a rewrite to its source.")
    preflight.check_quickly([judge_spec(policy.config)], sources)
    destination = Destination(out, resume) if out or resume or in_job() else None
    check_resumable(destination)
    check_fit(policy.config, [policy], [judge_spec(policy.config)])
    policy = Policy(preflight.prepare(policy.config, [judge_spec(policy.config)], sources), policy.adapter)
    check_judge(policy.config, [run_folder(run).read_config()] if run else [])

    with destination.claimed() if destination else nullcontext():
        with Workbench(policy.config, destination) as bench:
            rows = [*(_row(record, UNTOUCHED) for record in records), *_judged(bench, policy, sources)]
        if destination:
            write_atomically(destination.folder / "judged.jsonl", (f"{json.dumps(row)}\n".encode() for row in rows))
            destination.publish()
    for row in rows:
        emit(row)
    if destination:
        say(destination.how_to_fetch() or f"The rows are in {destination.folder / 'judged.jsonl'}.")
    say("Give each row the `score` of its `text`, and pass them to `stealthrl evaluate --scores`.")


def _judged(bench: Workbench, policy: Policy, sources: Sequence[Record]) -> Iterator[dict[str, Any]]:
    (made,) = bench.rewrite([(policy, 1)], sources)
    pairs = [Pair(source.text, one["text"]) for source, (one,) in zip(sources, made, strict=True)]
    (verdicts,) = bench.score({judge_spec(policy.config): pairs}).values()
    for source, (one,), found in zip(sources, made, verdicts, strict=True):
        verdict = found or {}
        yield _row(source, "policy" if policy.adapter else "untrained") | {
            "source": source.text,
            **one,
            "entailment": verdict.get("entailment", 0.0),
            "faithful": bool(verdict.get("faithful")),
            "strict": bool(verdict.get("strict")),
        }


def _row(record: Record, method: str) -> dict[str, Any]:
    carried = {key: as_json(value) for key, value in record.columns.items() if key not in _NOT_CARRIED}
    return carried | {"id": record.id, "label": record.label or "ai", "method": method, "text": record.text}
