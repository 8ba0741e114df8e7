"""A replica's own logic, without Serve around it."""

import asyncio
from types import SimpleNamespace

import pytest

from reward_serving.batching import REQUEST_TEXTS
from reward_serving.deployment import ScorerReplica, Service
from stealthrl.limits import MAX_TEXT_CHARACTERS
from stealthrl.models.hardware import Allocation
from stealthrl.records import Pair
from stealthrl.scoring.specs import ScorerSpec


@pytest.fixture(autouse=True)
def replica_context(monkeypatch):
    """`serve.batch` reads this one setting of its replica."""
    context = SimpleNamespace(_deployment_config=SimpleNamespace(max_ongoing_requests=100))
    monkeypatch.setattr("ray.serve.get_replica_context", lambda: context)


def ask(*requests, starters_deadline_s=600):
    spec = ScorerSpec(name="own", kind="python", target="tests.user_functions:batch_size_and_length")
    replica = ScorerReplica(Service("own", spec, Allocation("own", batch_size=16, cpus=1), starters_deadline_s))

    async def at_once():
        return await asyncio.gather(*(replica.score([Pair("", text) for text in texts], 600) for texts in requests))

    return [[score["score"] for score in reply] for reply in asyncio.run(at_once())]


def test_requests_are_batched_and_each_gets_its_own_scores_within_its_own_deadline(monkeypatch):
    # In one test, as `serve.batch` stays bound to the first event loop that uses it.
    exits = []
    monkeypatch.setattr("reward_serving.deployment._exit_replica", exits.append)
    assert ask(["a", "bb"], ["ccc"], ["dddd"], starters_deadline_s=0) == [[301, 302], [303], [104]]
    assert exits == []


@pytest.mark.parametrize(
    "texts", [["a"] * (REQUEST_TEXTS + 1), ["a" * (MAX_TEXT_CHARACTERS + 1)]], ids=["many", "long"]
)
def test_a_request_past_the_limits_is_refused(texts):
    with pytest.raises(ValueError, match="at most 8 texts of 1,000,000 characters"):
        ask(texts)
